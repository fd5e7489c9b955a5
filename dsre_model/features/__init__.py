"""These modules turn mentions and the KB into the arrays that the models read."""
