"""Trains networks with TensorFlow.

learner.py is the entry point. It runs loop.py, which takes batches from feed.py to step.py.
"""
