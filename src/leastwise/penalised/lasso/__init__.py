"""The lasso and the elastic net.

`call` checks the keywords, and `fitting` chooses between two routes: `gram_path` from Grams, and `in_memory` from the
`rows` themselves. `elastic_net` defines the penalty. The float64 solvers are `active_set`, `screening` for wide dense
rows, and `coordinate_descent`; `exact_solution` then solves in double-double and checks the KKT conditions. The fit is
in `result`, its views in `description` and `worked`, and its record in `saved`.
"""
