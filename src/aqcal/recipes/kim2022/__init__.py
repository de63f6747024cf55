"""Kim et al. (2022): robust regression and forests with a memory of humidity, cell by cell."""
