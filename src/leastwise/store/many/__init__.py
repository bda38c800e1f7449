"""The saved form of a `Fits`.

`fits` has the whole record. `groups`, `responses` and `windows` have the members that were solved together, and
`penalties` their alphas.
"""
