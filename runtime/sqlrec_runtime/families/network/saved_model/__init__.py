"""A model that serves without sqlrec: its encoding, said again in TensorFlow's own operations."""
