"""What every trained model offers, and the scores, lists and explanations built on that."""
