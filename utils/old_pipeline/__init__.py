"""The question-answering `pipeline` of transformers 4.57, for programs that were written against it."""
