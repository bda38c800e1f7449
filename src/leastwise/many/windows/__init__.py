"""Rolling windows: one model for each run of consecutive periods.

`periods` says which rows each window has, `core.window_sums` has their Grams, and `solver` their estimates. `fitting`
binds the call, `members` holds the result, `forecasts` predicts and scores new rows, and `fits` is the public class.
"""
