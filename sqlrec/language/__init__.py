"""Reads the text of a script into statements. `parser.parse` is the entry point."""
