"""The embedding tables of a network in training, and the optimizers that update only a batch's rows.

Columns with the same width and optimizer settings are fused into one table: see table.py.
"""
