"""The `rank-*`, `pcnn-*` and `cnn-*` models are the networks of Ye and Luo, and of Li et al."""
