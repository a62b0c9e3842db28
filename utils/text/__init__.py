"""Documents to the text that a person sees, that text to passages, and BM25 to rank those."""
