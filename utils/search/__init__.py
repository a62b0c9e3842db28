"""From a user's documents to ranked passages. No torch."""
