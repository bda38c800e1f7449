"""The held-out error of a model that was not tuned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HeldOut:
    """The mean squared error in the user's units, and its standard error. `method` is "kfold" or "loo"."""

    mse: float
    se: float
    method: str
    folds: int
