"""Deciding between searching and stopping with a fitted predictor."""
