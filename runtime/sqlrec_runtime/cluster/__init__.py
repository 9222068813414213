"""Training on several processes, through tf.distribute, and starting them on this machine."""
