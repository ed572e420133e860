"""What maintainers can ask for: the actions, and the comments on GitHub that carry them."""
