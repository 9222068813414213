"""Why a model gives its scores, by the query's own columns."""
