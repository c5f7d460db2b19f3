"""A small engine on transformers that answers the vLLM routes Rowcall uses."""
