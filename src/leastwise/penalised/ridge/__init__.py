"""Ridge regression.

call, fitting       the public call, and the choice of solver
primal              the normal equations at one alpha, from a Gram
svd_path, spectrum  every alpha from one SVD or eigendecomposition
leave_one_out       PRESS and GCV along that path
wide                more columns than rows, by the `dual` form or by `lq_reduction`
iterative           conjugate gradients, for large sparse designs
solution, result    what a fit keeps and offers; `description`, `worked` and `saved` present and store it
"""
