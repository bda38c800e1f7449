"""Fixed effects, which are absorbed and not given columns.

Start at `within_estimator`. `equations` forms those of the effects and any absorbed slopes, `conjugate_gradients`
solves them, `rank` counts the effects, and `held_out` cross-validates. The kernels are in `core.fixed_effects`, and
`design.fixed_effects` applies fitted effects to rows.
"""
