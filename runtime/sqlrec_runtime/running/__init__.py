"""A program's folder and journal, and the recipe that a training turns into a version."""
