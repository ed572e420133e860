"""One document model, what is written in it, and its three renderings."""
