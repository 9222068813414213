"""All that the front and the runtime share. Nothing here loads TensorFlow."""
