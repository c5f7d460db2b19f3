"""`rowcall run`: using the agents on a question that has no gold."""
