"""Each published system as a short composition of shared parts."""
