"""Takes each investigation through its lifecycle. Start at `advance`."""
