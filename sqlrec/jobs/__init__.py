"""Submitted scripts: their records, the process that drives each, and control over them."""
