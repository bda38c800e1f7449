"""Penalised regression: `ridge`, `lasso` (with the elastic net), and what they share.

`call` checks the keywords, `problem` defines the penalty, and `tuning` chooses alpha. `wide_matrix` and `sparse` hold
the rows when the columns are too many for a Gram. A fit keeps a `solution`, which `result`, `description` and `saved`
present and store.
"""
