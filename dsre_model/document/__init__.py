"""The `dsre-doc` model encodes a passage once with a pretrained encoder, and scores all the pairs in it."""
