"""Reads users' files as people save them: the clean file's rows, or an error that says why not.

A format's module finds a file's cells, as text. `columns` then types them, from every row.
"""
