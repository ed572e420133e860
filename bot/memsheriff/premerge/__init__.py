"""Compares a pull request's readings with its merge base's."""
