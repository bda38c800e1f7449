"""Fixed effects, which are absorbed and not given columns.

Start at `within_estimator`. `conjugate_gradients` solves for the effects, `rank` counts them, and `held_out`
cross-validates. The kernels are in `core.fixed_effects`, and `design.fixed_effects` applies fitted effects to rows.
"""
