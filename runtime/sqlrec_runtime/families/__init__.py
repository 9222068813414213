"""A package for each family of models, and what the families share."""
