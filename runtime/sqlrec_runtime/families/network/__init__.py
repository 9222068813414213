"""Networks over embedding tables. They train with TensorFlow, and score without it."""
