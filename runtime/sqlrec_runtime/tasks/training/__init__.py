"""TO TRAIN."""
