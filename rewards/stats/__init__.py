"""Intervals and regressions."""
