"""What sqlrec must know of Snowflake, Oracle and others, beyond what their SQLAlchemy dialects say.

These databases have no class of their own. They take the *generic path*, `database/generic.py`.
"""
