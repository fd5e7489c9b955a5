"""The stages that score models on held-out facts."""
