"""Bush et al. (2022): an airPLS baseline correction, then a forest with a cap on its leaves."""
