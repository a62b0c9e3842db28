"""Load a model, cut windows for it, and run it on them."""
