"""The long-running service: its queue, its tasks and its HTTP server."""
