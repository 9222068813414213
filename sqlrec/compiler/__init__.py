"""From a syntax tree and its staged rows to a program."""
