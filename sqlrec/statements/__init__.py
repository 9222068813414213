"""What the verbs share: their base classes, the context that they run in, and common steps."""
