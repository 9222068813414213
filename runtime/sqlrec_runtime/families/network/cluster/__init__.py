"""The two strategies of tf.distribute, each a team for the one training loop."""
