"""Public data, turned into tasks and a corpus."""
