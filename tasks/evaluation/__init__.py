"""These stages score models on held-out facts."""
