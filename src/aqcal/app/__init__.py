"""The browser app: a thin shell over the public functions."""
