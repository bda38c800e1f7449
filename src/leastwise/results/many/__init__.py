"""Many fits as one result."""
