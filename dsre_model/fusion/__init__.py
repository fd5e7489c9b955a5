"""The `dsre` and `dsre-text` models fuse a pair's sentences with features of its entities and of the KB."""
