"""All of `ask` that needs no model: finding documents, their index, the cascade's arithmetic, and its scores."""
