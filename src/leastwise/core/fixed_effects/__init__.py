"""The kernels for fixed effects.

The levels of all the absorbed factors are numbered consecutively, the largest factor's first. There are N in all, and D
is the (n, N) matrix of their dummies, which is never formed. An array over columns and levels is (m, N).
"""
