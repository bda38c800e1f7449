"""Columns are numbered in one way everywhere: 0 for the ones, then those of X, then y. There are m in all.

An array over [1 X y] has m entries, and one over [1 X] has m - 1. The ones have their place even without an intercept.
"""

ONES = 0
RESPONSE = -1
X_COLUMNS = slice(1, -1)  # of [1 X y]
DATA_COLUMNS = slice(1, None)  # [X y], of [1 X y]
PREDICTORS = slice(0, -1)  # [1 X], of [1 X y]
SLOPES = slice(1, None)  # X, of [1 X]
