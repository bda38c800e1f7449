"""Hints for keywords that people bring from textbooks and other libraries, each naming the one to use here."""

from collections.abc import Callable, Iterable
from functools import wraps
from inspect import signature
from itertools import takewhile
from typing import ParamSpec, TypeVar

from leastwise.errors import option

P = ParamSpec("P")
T = TypeVar("T")

_PENALTY_NAMES = ("lambda", "lambda_", "lambdas", "lam", "lamb", "lamda", "lmbda", "λ", "alphas", "penalty")
_EQUIVALENTS = dict.fromkeys(_PENALTY_NAMES, "alpha") | {
    "alpha": "alpha",  # given to least squares
    "fit_intercept": "intercept",
    "sample_weight": "weights",
    "weight": "weights",
    "cov_type": "cov",
    "vcov": "cov",
    "clusters": "cluster",
    "maxlags": "lags",
    "subset": "where",
    "nvmax": "max_size",
    "force_in": "keep",
    "ncomp": "components",
    "n_components": "components",
    "nfolds": "cv",
    "n_splits": "cv",
    "foldid": "folds",
    "random_state": "seed",
    "standardise": "standardize",
    "unpenalised": "unpenalized",
    "penalise_intercept": "penalize_intercept",
    "penalty_factor": "penalty_weights",
    "conf_level": "level",
    "x": "X",
    "y": "y",  # for Y
}


def with_hints(function: Callable[P, T]) -> Callable[P, T]:
    """Wrap a function so that the TypeError for another library's keyword names the equivalent here."""
    known = frozenset(signature(function).parameters)

    @wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for guess in kwargs.keys() - known:
            hint = _hint(guess, known)
            if hint:
                raise TypeError(f"{function.__name__}() has no keyword {guess!r}. {hint}")
        return function(*args, **kwargs)

    return checked


def hint_for_command(arguments: list[str], known: Iterable[str]) -> str | None:
    """The hint for the first of a command's `arguments` that has one, or None. `known` are its parameters."""
    for argument in takewhile(lambda argument: argument != "--", arguments):
        flag = argument.partition("=")[0]
        hint = _hint(flag.removeprefix("--").replace("-", "_"), frozenset(known))
        if flag.startswith("--") and hint:
            return f"There is no option {flag}. {hint}"
    return None


def _hint(guess: str, known: frozenset[str]) -> str | None:
    keyword = None if guess in known else _EQUIVALENTS.get(guess.lower())
    if keyword == "alpha" and keyword not in known:
        return f"For a penalty, use ridge or lasso with {option(keyword)}."
    return f"Use {option(keyword)}." if keyword in known else None
