"""Experiments: who gets which arm, how two lists are merged, and which arm has won."""
