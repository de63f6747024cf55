"""Splits, metrics, and the EPA and EU standards, on plain arrays and tables."""
