"""All of `ask`: files to text, the index, the cascade, its scores and its page. It stands on `Reader`."""
