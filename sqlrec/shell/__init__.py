"""The ways in: command line, REPL and notebook, and how they show results and progress."""
