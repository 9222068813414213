"""Starts the processes of a cluster: on this machine, or each in its pod."""
