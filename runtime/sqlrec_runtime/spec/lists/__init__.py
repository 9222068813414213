"""What a statement may ask of a model's lists: its id columns, its clauses and its rules."""
