"""scikit-learn estimators, with its meaning of alpha, its attribute names and no standardising by default.

The full leastwise result is `result_`: one fit, or a sequence of them for several targets.
"""

from leastwise.sklearn.estimators import ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV

__all__ = ["ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "LinearRegression", "Ridge", "RidgeCV"]
