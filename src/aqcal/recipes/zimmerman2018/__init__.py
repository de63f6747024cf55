"""Zimmerman et al. (2018): random forests for electrochemical cells, against laboratory and linear calibrations."""
