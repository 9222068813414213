"""The Recommender model: it gathers candidates in many ways, and boosted trees order them.

Start with `recommender.py` for the fitted model, and `search.py` for how it is chosen.
"""
