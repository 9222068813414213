"""The command line, the REPL and the notebook magic, and how they show results and progress."""
