"""Finds and edits the places in Python and YAML where a setting is written."""
