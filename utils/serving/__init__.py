"""`Reader`, and the server around it. torch is imported only once a model is loaded."""
