"""Long contexts: the text that a person sees of HTML, and its best passages by BM25."""
