"""The live store: events as they happen, and the log of the lists that were shown."""
