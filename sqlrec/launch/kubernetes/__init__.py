"""Trains on Kubernetes. The front stays on the submitting machine, and steers from there."""
