"""The webhook route, the pages and the API."""
