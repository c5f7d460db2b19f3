"""Comparing models, and saying where they lose."""
