"""What TO RUN runs: the built-in programs, and a user's own in a process."""
