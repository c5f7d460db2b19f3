"""`rowcall view`: a run in the browser."""
