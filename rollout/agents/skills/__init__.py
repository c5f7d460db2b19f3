"""Skills: instructions that agents read before they work. They are text, and never run."""
