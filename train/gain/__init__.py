"""Measuring the search gain, and training on it."""
