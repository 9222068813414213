"""Tree models: estimators that fit the encoded arrays themselves, through XGBoost."""
