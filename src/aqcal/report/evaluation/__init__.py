"""The evaluation report, and the sections on standards that fit and the recipes show too."""
