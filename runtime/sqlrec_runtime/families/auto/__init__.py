"""AutoClassifier and AutoRegressor, which choose among and blend linear, tree and network models."""
