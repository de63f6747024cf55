"""Drift after deployment: finding it and correcting it."""
