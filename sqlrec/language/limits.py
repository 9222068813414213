"""Limits on the size of a script, set far above real use so that a runaway one fails quickly.

A statement that exceeds a limit is refused with an error. *Clauses* are sqlrec's own part of a
statement, such as `TO TRAIN … INTO m`, as opposed to the SQL that goes to the database.
"""

# The length of a whole script, with its SQL, before any {{variables}} are filled in
MAX_SCRIPT_CHARACTERS = 16 * 1024 * 1024
# How deep brackets may be nested in clauses, as in EMBEDDING(CROSS([a, b], 100)). SQL has no limit.
MAX_NESTING = 32
# The entries of all COLUMN clauses of a statement together, and also the columns of the result of a
# query that one of sqlrec's statements reads
MAX_COLUMNS = 10_000
# The words and symbols of all of a statement's clauses together. A query in brackets among them is
# not counted, and the count starts anew after it.
MAX_CLAUSE_TOKENS = 1_000_000
# The characters of one number in a clause
MAX_NUMBER_LENGTH = 100
