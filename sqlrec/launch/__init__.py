"""Where programs run, and the folders that they run in."""
