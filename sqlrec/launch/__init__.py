"""Runs generated programs: in a local worker process, or in pods on Kubernetes or PAI."""
