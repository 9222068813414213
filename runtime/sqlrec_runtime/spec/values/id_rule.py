"""Which rule for equal ids a model has. A rule is numbered after the model format that brought it."""

ID_RULE = 3  # That of new models. A version that goes on from an older one keeps the older rule.
