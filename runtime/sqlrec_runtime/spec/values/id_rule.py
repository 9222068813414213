"""The number of the current rule for when two values are the same id.

Each stored model keeps the rule that it was trained with. A rule is numbered after the model format
that introduced it. `data/ids.py` implements the current rule, and `data/old_ids.py` the earlier
ones.
"""

ID_RULE = 3  # New models get this rule. A warm start keeps the rule of its base.
