"""What can take an agent's turns."""
