"""Models side by side, for `compare`."""
