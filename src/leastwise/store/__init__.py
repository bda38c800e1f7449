"""Save and load results. docs/internals/saved-format.md describes each JSON key.

`files` has the envelope and the kinds of result, `many` the records of a `Fits`, and `version1` the migration of old
files. The records of one model are in the `saved` modules of `model` and of each estimator.
"""
