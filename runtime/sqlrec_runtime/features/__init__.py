"""Arrow batches to the arrays that a model trains on."""
