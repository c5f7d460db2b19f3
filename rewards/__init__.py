"""Scores, advantages and their statistics. No torch and no I/O."""
