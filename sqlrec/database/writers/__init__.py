"""Writes rows into a table: the rule that keeps old rows, and a writer for each database."""
