"""Capacities: which values a table's column holds unchanged, whatever its database would accept.

Databases silently round, cut or wrap values that do not fit. So before sqlrec writes into a column,
it tests the new values against the column's capacity, and refuses any that would change.
"""
