"""A file for each network, and what stands between them and the tables."""
