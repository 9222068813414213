"""The declarations that the front (the user's process) and the runtime (its worker) share.

These are columns, options, progress updates and model metadata. Nothing here loads TensorFlow.
"""
