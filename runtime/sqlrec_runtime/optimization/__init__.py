"""Linear and integer programs over the rows of a query."""
