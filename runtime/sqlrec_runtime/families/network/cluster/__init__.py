"""Trains a network on several processes, with the two strategies of tf.distribute.

collective.py is synchronous, and servers.py uses parameter servers. Each is a `NetworkTeam` for the
one training loop. joining.py is the entry point.
"""
