"""Simulated sensors with known truth."""
