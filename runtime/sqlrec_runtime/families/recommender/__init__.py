"""Recommender: sources of candidates, and trees that have learned to order them."""
