"""Learning skills from training episodes."""
