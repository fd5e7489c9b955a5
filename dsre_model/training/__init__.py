"""The learners share this training loop, with its batching, optimisers and checkpoints."""
