"""The planner, its sub-agents and the one loop that runs them."""
