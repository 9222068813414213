"""What TO EXPLAIN computes: why a model of rows gives the scores that it gives."""
