"""What stages hand to each other: run directories, weight files, saved logits and ensemble.json. No torch."""
