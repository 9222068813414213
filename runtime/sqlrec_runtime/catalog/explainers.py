"""The explainers that TO EXPLAIN's USING can name, and the checks that one suits a model.

A Recommender has no columns to explain. It reports the importance of its *signals*, which are
statistics of the events.
"""

from collections.abc import Mapping

from sqlrec_runtime.catalog.models import find_model
from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.spec.metadata import ModelMetadata
from sqlrec_runtime.spec.options.declaration import OptionError
from sqlrec_runtime.spec.options.groups import statement_settings
from sqlrec_runtime.spec.options.verbs import ExplainOptions, SummaryOptions

SPLIT_COUNTS = "XGBoostExplainer"  # The explainer that counts a tree model's splits
# Each name, with the description that completion shows
EXPLAINERS = {
    "TreeExplainer": "Each row's contributions, for any model.",
    "ShapExplainer": "The same as TreeExplainer.",
    SPLIT_COUNTS: "How often a tree model splits on each column, and the gain.",
}


def check_explainer(name: str | None, model: ModelMetadata | None = None) -> str | None:
    """Returns the explainer's exact name. Raises if it is unknown or does not suit the model."""
    if name is None:
        return None
    explainer = next((known for known in EXPLAINERS if known.lower() == name.lower()), None)
    if explainer is None:
        raise Error(f"There is no explainer {name}.{suggest(name, EXPLAINERS)}")
    if (
        explainer == SPLIT_COUNTS
        and model
        and not find_model(model.type).counts_splits(model.options)
    ):
        raise Error(f"{explainer} counts splits, and {model.type} has none. Use TreeExplainer.")
    return explainer


def check_explaining_signals(
    model: ModelMetadata, explainer: str | None, options: Mapping[str, object]
) -> None:
    """Refuses the options of row-by-row explanations, for a model that only ranks its signals."""
    cause = f"{model.title} is explained by the importance of its signals, and not row by row."
    if explainer is not None:
        raise Error(f"{cause} Leave USING out. For single lists, set recommend.reasons = true.")
    if statement_settings("EXPLAIN", ExplainOptions, options).label:
        raise Error(f"{cause} Leave label_col out.")
    if statement_settings("EXPLAIN", SummaryOptions, options).plot_type != "bar":
        raise OptionError("summary.plot_type", f"{cause} Leave summary.plot_type out.")
