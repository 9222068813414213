"""What a generated program does: one function for each statement."""
