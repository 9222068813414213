"""Why a model of rows gives the scores that it gives."""
