"""Collaborative filtering models that are fitted by counting and linear algebra, without TensorFlow."""
