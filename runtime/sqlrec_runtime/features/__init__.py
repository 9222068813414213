"""Turns columns of Arrow data into the arrays that a model trains on and scores.

encoder.py is the entry point, kinds/ has a module for each kind of feature, and preparing.py runs
the passes over the training rows.
"""
