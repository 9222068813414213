"""Declarations for recommendation lists: the columns of events, their options, and list rules."""
