"""Comparing an answer with gold: values, cells, rows and tables."""
