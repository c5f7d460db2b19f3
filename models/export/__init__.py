"""Exports: a trained model with all that another project needs to run it."""
