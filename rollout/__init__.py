"""Tasks, search, agents, episodes and evaluation."""
