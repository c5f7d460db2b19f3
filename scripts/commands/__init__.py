"""The commands. Each imports what it needs when it runs, so that `--help` and a wrong key answer at once."""
