"""Which GPU does what in a job, and whether it fits. Nothing here imports torch."""
