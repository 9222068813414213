"""Starts the processes of a distributed training: all on this machine, or each in its own pod."""
