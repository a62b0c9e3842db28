"""`Reader`, and the `pipeline` of transformers 4.57. `Reader` imports torch only once a model is loaded."""
