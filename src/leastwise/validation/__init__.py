"""Cross-validation: its schemes, their splits and losses, and the search for a penalty."""
