"""The tidy table: time, averaging with completeness, and pairing."""
