"""The saved format. This is the only code that knows a JSON key; docs/saved-format.md describes each one."""
