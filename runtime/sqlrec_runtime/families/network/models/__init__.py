"""The Keras networks, and the code that connects them to the embedding tables.

Each network takes the dict that inputs.py describes. network.py wraps it for training and scoring.
"""
