"""Acting: the CLI, the service, and the Buildkite, GitHub and git edges."""
