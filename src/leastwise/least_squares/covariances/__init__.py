"""Covariance estimators: classical, heteroskedasticity-consistent (HC), cluster-robust and HAC.

`registry` lists the robust estimators, `scores` computes one, and `sandwich` holds the result.
"""
