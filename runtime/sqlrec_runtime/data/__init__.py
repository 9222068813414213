"""Reads a query's stored rows (its stage): their values, ids, dates, labels, splits and slices."""
