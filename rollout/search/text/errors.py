class UnreadableError(Exception):
    """A file or page gives no text. The message says why."""
