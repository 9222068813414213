"""Signals: input features about users, items and their pairs, counted from a log of events.

A Recommender's trees order candidates by them, and a ranker can read them with train.signals.
"""
