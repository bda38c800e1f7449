"""Many responses on the same columns, solved together."""
