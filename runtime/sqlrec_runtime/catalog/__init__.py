"""The catalog of model types: finds each by its name, and says what a stored model of it can do."""
