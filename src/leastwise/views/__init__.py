"""Results as text for people. No statistics are computed here."""
