"""Each kind of container to a `Sheet`: names and cells, with no meaning given to them yet."""
