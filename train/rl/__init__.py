"""GRPO: groups, advantages, the loss and their orchestration."""
