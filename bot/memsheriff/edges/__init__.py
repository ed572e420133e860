"""Thin wrappers around the outside world: Buildkite, GitHub and git."""
