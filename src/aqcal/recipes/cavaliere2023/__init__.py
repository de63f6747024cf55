"""Cavaliere et al. (2023): univariate and multiple models for metal-oxide cells, and which input matters."""
