"""The records of the saved format that all results share. docs/internals/saved-format.md describes each key."""
