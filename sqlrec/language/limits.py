"""Limits on the size of a script, set far above real use so that a runaway one fails quickly."""

MAX_SCRIPT_CHARACTERS = 16 * 1024 * 1024
MAX_NESTING = 32
MAX_COLUMNS = 10_000
MAX_CLAUSE_TOKENS = 1_000_000
MAX_NUMBER_LENGTH = 100
