"""What the training scripts call: their flags, the Trainer, losses, sampling, resuming and saving."""
