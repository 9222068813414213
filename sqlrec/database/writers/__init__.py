"""Writes rows into a table. `safeguard` decides which old rows need a copy; each database has a writer."""
