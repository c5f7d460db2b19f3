"""`rowcall launch`: starting a job's servers and ranks, and watching over them."""
