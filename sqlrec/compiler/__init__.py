"""Checks a parsed statement, derives features from its query's rows, and writes its program."""
