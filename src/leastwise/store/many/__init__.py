"""Many fits in one file."""
