"""What a family declares about its models, and the settings of one training."""
