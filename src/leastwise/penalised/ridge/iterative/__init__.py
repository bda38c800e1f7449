"""Ridge on a sparse design, by conjugate gradients (CG).

`equations` is the matrix-free system. `conjugate_gradients` solves it along a path of alphas, which `validation` does
for each fold on the alphas from `grid`. `refinement` solves accurately at the chosen alpha, and `fitting` joins these
steps and holds the solution.
"""
