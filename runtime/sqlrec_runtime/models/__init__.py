"""A file for each model. The catalog declares their options without loading TensorFlow."""
