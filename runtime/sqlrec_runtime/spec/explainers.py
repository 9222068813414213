"""The names that TO EXPLAIN's USING takes."""

from sqlrec_runtime.errors import Error, suggest
from sqlrec_runtime.spec.catalog import find_model
from sqlrec_runtime.spec.metadata import ModelMetadata

EXPLAINERS = {
    "TreeExplainer": "Each row's contributions, for any model.",
    "ShapExplainer": "The same as TreeExplainer.",
    "XGBoostExplainer": "How often a tree model splits on each column, and the gain.",
}


def check_explainer(name: str | None, model: ModelMetadata | None = None) -> str | None:
    if name is None:
        return None
    found = next((each for each in EXPLAINERS if each.lower() == name.lower()), None)
    if found is None:
        raise Error(f"There is no explainer {name}.{suggest(name, EXPLAINERS)}")
    if found == "XGBoostExplainer" and model is not None:
        kind = find_model(model.type)
        if not kind.trees or model.options.get("booster", kind.factory) == "gblinear":
            raise Error(
                f"XGBoostExplainer counts splits, and {model.type} has none. Use TreeExplainer."
            )
    return found
