"""Analyses of calibrated sensors, as plain functions that return tables."""
