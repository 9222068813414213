"""Exports a network as a TensorFlow SavedModel, which serves without sqlrec.

The export takes raw columns, so these modules repeat the encoder in TensorFlow's own operations.
"""
