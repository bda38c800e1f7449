"""Draw a combination of features from a seed, fit it, and compare with a naive dense fit.

`python -m tests.differential 0 5000` runs those seeds. A new feature joins in `cases.py`, and in `naive.py`.
"""
