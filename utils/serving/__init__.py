"""Answer new questions with a finished run. torch is imported only once a model is loaded."""
