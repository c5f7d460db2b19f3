"""Which GPU does what in a job, whether it fits, and how long it takes. Nothing here imports torch."""
