"""Everything between users' events and the lists of items that they are shown.

`events.py` holds the log of events, `pipeline.py` makes lists, and `metrics.py` measures them.
Items are counted in two ways throughout. A *number* is an item's position in a model's own log. A
*place* is its position in the ItemIndex, which holds the items that a list may contain.
"""
