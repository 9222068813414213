"""Serves stored models: in the caller's own process (`loaded.py`), and over HTTP (`app.py`)."""
