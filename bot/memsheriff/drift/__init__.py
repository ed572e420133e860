"""The early warning: from the readings of green jobs to findings, investigations and comments."""
