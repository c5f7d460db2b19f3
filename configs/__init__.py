"""The typed config, its loader and the shipped recipes."""
