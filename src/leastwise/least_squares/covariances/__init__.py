"""Covariance estimators: classical, heteroskedasticity-consistent (HC), cluster-robust and HAC.

`meats` lists the robust estimators, `scores` computes one, and `sandwich` holds the result. The cluster-robust CR2 and
CR3 are worked out in `clustered`, and Newey-West and Driscoll-Kraay in `hac`.
"""
