"""Fused embedding tables and their sparse optimizers."""
