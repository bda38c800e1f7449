"""The records of the saved format that all results share. docs/saved-format.md describes each key."""
