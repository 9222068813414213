"""Reads CSV, JSON and Excel files as people save them, for FROM 'x.csv' and `sqlrec import`.

A file with titles, footers or a foreign locale gives the rows that a clean file would, or else an
error that says what is unclear. `reader` is the entry point. The module of a format finds a file's
cells as text, and `columns` then chooses each column's type, from every row.
"""
