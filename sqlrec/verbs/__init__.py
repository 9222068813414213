"""A module for each verb (one of sqlrec's own statements), with its syntax, checks and steps."""
