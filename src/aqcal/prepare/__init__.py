"""Roles of signals, fault tests, baselines and features."""
