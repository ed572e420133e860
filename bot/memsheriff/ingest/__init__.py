"""From Buildkite to the store: webhooks, the poll, builds and logs."""
