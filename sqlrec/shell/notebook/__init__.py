"""The Jupyter magics, and HTML for results and progress."""
