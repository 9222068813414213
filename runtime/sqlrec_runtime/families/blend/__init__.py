"""Several models under one name."""
