"""A sparse design held in memory, and its products.

`design` holds [1 X y] in compressed sparse rows and forms Z'WZv by the loops in `kernels`. `batched_matvec` forms that
product for several folds at once.
"""
