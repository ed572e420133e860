"""Gives each failure one class, and the investigation that will explain it."""
