"""What verbs are made of and share: their base classes, the context and the stages."""
