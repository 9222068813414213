"""The generated shop of `sqlrec demo`."""
