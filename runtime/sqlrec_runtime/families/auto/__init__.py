"""Linear, tree and network models of rows, chosen and blended under one name."""
