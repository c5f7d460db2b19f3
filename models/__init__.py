"""Engines, chat tokens, checkpoints and export."""
