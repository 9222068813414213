"""Tells whether the model's name in TO TRAIN means a user's own code or a built-in model."""

_SQLFLOW_PACKAGES = ("sqlflow_models.", "tf.estimator.", "xgboost.")


def sqlflow_package(name: str) -> str:
    """The SQLFlow package prefix that the name starts with, such as "xgboost.", or else ""."""
    return next((each for each in _SQLFLOW_PACKAGES if name.lower().startswith(each)), "")


def is_import_path(name: str) -> bool:
    """Whether the name is that of a user's own model, whose module must be imported."""
    is_dotted = "." in name and all(part.isidentifier() for part in name.split("."))
    return is_dotted and not sqlflow_package(name)
