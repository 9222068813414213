"""Formats the results of statements as text tables, HTML and SVG charts."""
