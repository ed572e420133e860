"""Measuring: memory readings and failures, taken from what a program prints."""
