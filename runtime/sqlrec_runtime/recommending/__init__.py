"""Lists, from a user's events to the items that they are shown."""
