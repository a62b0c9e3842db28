"""From logits to answers and scores: the span search, the ways to combine, fitting and metrics. No torch."""
