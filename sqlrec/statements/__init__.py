"""Carries out sqlrec's statements: a module for each kind."""
