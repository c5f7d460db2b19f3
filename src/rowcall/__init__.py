"""Rowcall trains open models to search by filling in a table."""
