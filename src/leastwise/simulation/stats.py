"""Bias, variance and coverage over repeated samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """`mean`, `bias` and `variance` are of each coefficient. With d the bias, C the coefficients' covariance and x a
    row of [1 X], `fitted_bias2` is the mean of (x d)^2 over the rows, and `fitted_variance` that of x C x'."""

    mean: Floats
    bias: Floats
    variance: Floats
    fitted_bias2: float
    fitted_variance: float

    @staticmethod
    def of(true: Floats, coefs: Floats, design: Floats) -> Sampling:
        """`coefs` is (samples, 1 + p), and `design` (n, p)."""
        mean = coefs.mean(axis=0)
        bias = mean - true
        rows = np.column_stack([np.ones(len(design)), design])
        return Sampling(
            mean=mean,
            bias=bias,
            variance=coefs.var(axis=0, ddof=1),
            fitted_bias2=float(np.mean((rows @ bias) ** 2)),
            fitted_variance=float(np.mean((rows @ np.cov(coefs.T)) * rows) * len(true)),
        )
