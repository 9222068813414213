"""Advice for names of options, models and metrics that SQLFlow had and that sqlrec refuses.

Each table maps such a name to a sentence for the error message. That sentence replaces the usual
"Did you mean", since the nearest spelling would mislead.
"""

_COMBINER = "Give the combiner to EMBEDDING, as in EMBEDDING(tags, 16, mean)."

OPTIONS = {
    "missing": "Make that value NULL in the query.",
    "model.warm_start_from": "Write USING and the model's name before INTO.",
    "model.sparse_combiner": _COMBINER,
    "model.linear_sparse_combiner": _COMBINER,
}
MODELS = {
    "lstmbasedtimeseriesmodel": "Write RNNBasedTimeSeriesModel WITH model.model_type = lstm.",
    **{
        f"{name.lower()}estimator": f"Write {name}Classifier or {name}Regressor."
        for name in ("DNN", "Linear", "DNNLinearCombined", "BoostedTrees")
    },
}
METRICS = {  # XGBoost's
    "aucpr": "Write pr_auc.",
    "error": "Write error_rate.",
    "merror": "Write error_rate.",
    "mlogloss": "Write logloss.",
    "rmsle": "It is the root of msle.",
}
