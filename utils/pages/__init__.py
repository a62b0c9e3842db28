"""All of Natural Questions that needs no model. No torch."""
