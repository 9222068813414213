"""Writes the manual's reference pages from the code's own declarations, so that they stay true."""
