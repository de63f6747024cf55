"""Tables to figures to one page. Nothing is computed here."""
