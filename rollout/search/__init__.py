"""What agents search: a corpus of documents, or the web."""
