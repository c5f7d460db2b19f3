"""Tasks, data sets and their importers."""
