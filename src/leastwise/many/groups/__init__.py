"""Many groups that are solved together, as arrays with a first axis for the groups.

`sums` has their Grams, `solver` their least squares and ridge, `robust` their HC errors and `validation` their alphas.
"""
