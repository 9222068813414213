"""A whole family, as small as one can be: the mean label of each id."""
