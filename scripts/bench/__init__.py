"""Experiments behind `rowcall bench`."""
