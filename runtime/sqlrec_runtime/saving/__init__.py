"""A model's files: what a version holds beside its manifest."""
