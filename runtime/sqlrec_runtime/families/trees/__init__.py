"""The tree models that XGBoost fits: boosted trees and random forests, and also its linear booster."""
