"""Files and frames to the tidy table."""
