"""Classical models, fitted by scikit-learn or statsmodels. Each is stored and scored as arrays."""
