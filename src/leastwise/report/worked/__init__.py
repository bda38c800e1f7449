"""The steps of a worked solution, for `explain`."""
