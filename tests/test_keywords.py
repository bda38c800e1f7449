"""Every keyword of every public call either changes the result or is refused.

The calls and their keywords are found by inspection, so a new one fails here until it has a value below.
"""

import inspect
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

import leastwise as lw
from leastwise import plots, sklearn
from leastwise.report import page
from tests.support import mixed_frame

pytestmark = pytest.mark.slow

FORMULA = "log(y) ~ g * x + z + factor(copies)"
DATA = mixed_frame(240).assign(t=np.arange(240) // 3, copies=np.arange(240) % 3 + 1)
NEW = mixed_frame(400, seed=2).assign(copies=np.arange(400) % 3 + 1)
NEW.loc[::10, "g"] = "unseen"
X, Y = DATA[["x", "z"]].to_numpy(), DATA.y.to_numpy()
NAMES_THE_DATA = {"formula", "data", "X", "y", "path"}  # without which there is no result to change

# These only tune scikit-learn's solvers or a pickle, as docs/scikit-learn.md says. tests/sklearn_api covers them.
LEAVES_THE_FIT_ALONE = {
    *("copy_X", "gcv_mode", "max_iter", "n_jobs", "precompute", "selection", "tol", "verbose", "warm_start"),
    "pickle_result",
}

# A value other than the default. A key such as "ols.cv" is for that call alone.
VALUES = {
    "adjust": "none",
    "after": lw.summarize(FORMULA, DATA[:50], cv=3),
    "alpha": 0.003,
    "alpha_per_target": True,
    "alphas": [0.1, 2.0],
    "as_is": True,
    "bounds": (0, 0.01),
    "by": "h",
    "cluster": "t",
    "coef": np.arange(2.0),
    "column": 1,
    "components": 2,
    "cov": "HC3",
    "criterion": "cv",
    "cv": 3,
    "dates": "dmy",
    "decimal": ",",
    "dialect": "sqlite",
    "digits": 2,
    "elide": True,
    "encoding": "cp1252",
    "eps": 0.1,
    "equals": [0.1],
    "factor": "h",
    "fit_intercept": False,
    "focus": "z",
    "folds": "fold",
    "gap": 4,
    "header": False,
    "impute": True,
    "intercept": False,
    "interval": "confidence",
    "keep": ["x"],
    "kind": "confidence",
    "l1_ratio": 0.2,
    "labels": {"x": "length"},
    "lags": 2,
    "level": 0.8,
    "max_size": 2,
    "method": "normal",
    "subsets.method": "forward",
    "ols.method": "empirical",
    "missing": [3],
    "most": 2,
    "n": 20,
    "n_alphas": 7,
    "name": "price",
    "names": ["one", "two"],
    "notes": "A note.",
    "penalize_intercept": True,
    "penalty_weights": {"x": 30},
    "percent": "x",
    "positive": True,
    "random_state": 1,
    "repeats": 7,
    "replace_notes": True,
    "replicates": 3,
    "rows": {"Controls": ["No", "Yes"]},
    "rule": "1se",
    "scale": "response",
    "scoring": "r2",
    "seed": 1,
    "separator": "space",
    "sheet": "second",
    "sigma2": 0.5,
    "skip": 2,
    "solver": "iterative",
    "stars": True,
    "stats": ["n"],
    "store_cv_results": True,
    "time": "t",
    "title": "Lengths",
    "type": 3,
    "unit": "g",
    "unpenalized": ["x"],
    "unseen": "average",
    "weight_kind": "frequency",
    "weights": "copies",
    "where": "x > 4",
    "window": 78,
    "years_from": 2000,
    "effect.by": "g",
    "means.by": "copies",
    "pairs.by": "copies",
    "effect.at": {"z": 2.0},
    "means.at": {"x": 1.0},
    "pairs.at": {"x": 1.0},
    "slopes.at": {"g": "b"},
    "explain.at": 3.0,
    "inverse.at": {"x": 1.0},
    "inverse.weights": 2.0,
}
# What a keyword may need beside it. It is tried with and without.
COMPANIONS = {
    "gap": {"time": "t"},
    "lags": {"cov": "HAC"},
    "random_state": {"cv": 3},
    "rule": {"cv": "gcv"},
    "seed": {"cv": 3},
    "weight_kind": {"weights": "copies"},
    "explain.level": {"at": 3.0},
    "errors.method": {"level": 0.5},
    "simulate.n": {"X": X[:, :1]},
    "simulate.seed": {},
    "subsets.seed": {"criterion": "cv"},
    **{f"write_predictions.{name}": {"interval": "prediction"} for name in ("level", "method", "weights")},
}
# A file's options describe it, so each is tried on a file that it bears on.
FILES = {
    "as_is": "x,y\n1,2\n2,3\n4,4\n5,-9999\n6,-9999\n",
    "dates": "x,y\n01/02/2024,2\n03/04/2024,3\n05/07/2024,7\n",
    "decimal": "x;y\n1.600;2\n2.100;3\n4.300;7\n",
    "encoding": "x,y\nÃ©,2\né,3\né,7\nÃ©,1\n",
    "percent": "x,y\n10,2\n20,3\n40,7\n",
    "years_from": "x,y\n13-Feb-71,2\n13-Feb-03,3\n13-Feb-05,7\n",
}
PLAIN_FILE = "x,y\n1,2\n2,3\n4,4\n5,8\n7,7\n"


@cache
def fitted(kind, formula=FORMULA):
    if kind == "many":
        return lw.ridge(formula, DATA, by="h")
    if kind == "absorbed":
        return lw.ols("y ~ x | g + h", DATA)
    if kind == "robust":
        return lw.ols(formula, DATA, cov="HC3", cv=3)
    return getattr(lw, kind)(formula, DATA)


def keywords_of(call):
    parameters = inspect.signature(call).parameters.values()
    return [each.name for each in parameters if each.default is not each.empty and each.name not in NAMES_THE_DATA]


def arguments_of(name, folder):
    """Those that a method or a plot of that name needs."""
    return {
        "contributions": (NEW,),
        "effect": (DATA, "x"),
        "errors": (NEW,),
        "estimate": ("x + z",),
        "interval": (NEW,),
        "inverse": (25.0,),
        "means": (DATA, "g"),
        "pairs": (DATA, "g"),
        "predict": (NEW,),
        "report": (DATA, folder / "out"),
        "score": (NEW,),
        "slopes": (DATA, "x"),
        "test": (np.eye(9)[1:2],),
        "to_sql": ("new",),
        "write_predictions": (folder / "new.csv", folder / "out.csv"),
    }.get(name)


def use_method(kind, name, folder, /, **keywords):
    is_plot = name.startswith("plots.")
    name = name.removeprefix("plots.")
    formula = "y ~ i(copies, x, ref = 2)" if name in ("event", "event_study") else FORMULA
    fit = fitted(kind, "y ~ x" if name in ("explain", "inverse", "fit_line", "bias_variance") else formula)
    call = partial(getattr(plots, name), fit) if is_plot else getattr(fit, name)
    takes_data = "data" in inspect.signature(call).parameters and name != "bias_variance"
    NEW.to_csv(folder / "new.csv", index=False)
    if kind == "many" and "by" in keywords:
        keywords["by"] = NEW.h.to_numpy()[::-1]
    result = call(*(arguments_of(name, folder) or ((DATA,) if takes_data else ())), **keywords)
    if name == "calibrate":
        return result.interval(DATA)
    return [path.read_text() for path in folder.glob("out*")] if result is None else result


def use_function(name, _folder, **keywords):
    if name == "compare":
        return lw.compare(fitted("ols"), fitted("robust"), **keywords)
    if name == "simulate":
        return lw.simulate([1.0, 2.0], 1.0, **{"repeats": 5} | keywords)
    if name == "plots.sample_lines":
        return plots.sample_lines(lw.simulate([1.0, 2.0, 3.0], 1.0, repeats=5), **keywords)
    if name == "render":
        return lw.Table({"k": np.arange(500)}).render("text", **keywords)
    data = DATA.assign(x=DATA.x.where(DATA.index > 5))  # with gaps to impute
    if name == "summarize":
        usual = {"cv": 3} if "after" in keywords else {}
        summary = lw.summarize(FORMULA, data, **usual | keywords)
        return lw.ridge(summary)
    return getattr(lw, name)("log(y) ~ g | x ~ z + w" if name == "iv" else FORMULA, data, **keywords)


def use_file(keyword, folder, **keywords):
    path = folder / ("data.xlsx" if keyword == "sheet" else "data.csv")
    if keyword == "sheet":
        with pd.ExcelWriter(path) as book:
            DATA[["x", "y"]].to_excel(book, index=False)
            NEW[["x", "y"]].to_excel(book, sheet_name="second", index=False)
    else:
        path.write_text(FILES.get(keyword, PLAIN_FILE))
    return lw.ols("y ~ x", lw.read(path, **keywords))


def use_estimator(name, _folder, **keywords):
    y = np.column_stack([Y, DATA.w]) if name == "RidgeCV" else Y
    return getattr(sklearn, name)(**keywords).fit(X, y)


def public_calls():
    """For each: its name, the function whose keywords these are, and how to use it."""
    for name in ("ols", "ridge", "lasso", "subsets", "pcr", "iv", "summarize", "simulate", "compare"):
        yield name, getattr(lw, name), partial(use_function, name)
    yield "render", lw.Table.render, partial(use_function, "render")
    yield "sample_lines", plots.sample_lines, partial(use_function, "plots.sample_lines")
    classes = {"ols": lw.OLSFit, "robust": lw.OLSFit, "ridge": lw.RidgeFit, "lasso": lw.LassoFit, "many": lw.Fits}
    for kind, result in classes.items():
        for name, method in inspect.getmembers(result, inspect.isfunction):
            if not name.startswith("_") and method.__module__.startswith("leastwise"):
                yield f"{kind}.{name}", method, partial(use_method, "absorbed" if name == "effects" else kind, name)
        for name in plots.__all__:
            if kind != "many" and name not in ("sample_lines", "subsets"):
                yield f"{kind}.plots.{name}", getattr(plots, name), partial(use_method, kind, f"plots.{name}")
    for name in sklearn.__all__:
        yield f"sklearn.{name}", getattr(sklearn, name), partial(use_estimator, name)


def acting(name, call):
    """The keywords that must act. Only a search has anything for an estimator's `random_state` to seed."""
    exempt = LEAVES_THE_FIT_ALONE | (set() if name.endswith("CV") else {"random_state"})
    return [each for each in keywords_of(call) if not (name.startswith("sklearn.") and each in exempt)]


CASES = [
    *((name, keyword, use) for name, call, use in public_calls() for keyword in acting(name, call)),
    *(("read", keyword, partial(use_file, keyword)) for keyword in keywords_of(lw.read)),
]


def seen(result):
    """All that a user can see of it."""
    if isinstance(result, Axes):
        lines = [line.get_xydata() for line in result.lines]
        shapes = [[own.get_offsets(), *(path.vertices for path in own.get_paths())] for own in result.collections]
        pyplot.close("all")
        return seen([result.get_label(), lines, shapes])
    if isinstance(result, BaseEstimator):
        names = ("coef_", "alpha_", "best_score_", "mse_path_", "cv_results_")
        return seen([getattr(result, name, None) for name in names])
    if isinstance(result, list):
        return [seen(each) for each in result]
    if isinstance(result, np.ndarray | lw.Table):
        return str(result.tolist() if isinstance(result, np.ndarray) else result.to_dict())
    return f"{result}{result.to_dict() if hasattr(result, 'to_dict') else ''}"


def outcome(use, folder, keywords):
    """None if it is refused."""
    with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
        try:
            return seen(use(folder, **keywords))
        except lw.LeastwiseError:
            return None


def for_call(table, name, keyword):
    keys = [*(f"{part}.{keyword}" for part in name.split(".")), keyword]
    return next((table[key] for key in keys if key in table), None)


@pytest.mark.parametrize(("name", "keyword", "use"), CASES, ids=[f"{name}({keyword})" for name, keyword, _ in CASES])
def test_a_keyword_acts_or_is_refused(name, keyword, use, tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_drawn", lambda plot: "")  # drawing is slow
    call = next((call for own, call, _ in public_calls() if own == name), lw.read)
    if keyword == "ax":
        value = Figure().add_subplot(label="given")
    elif keyword == "standardize":
        value = not inspect.signature(call).parameters[keyword].default
    else:
        value = for_call(VALUES, name, keyword)
    assert value is not None, "Give this keyword a value."
    companions = for_call(COMPANIONS, name, keyword) or {}
    settings = [companions] if companions and set(companions) <= {"X", *keywords_of(call)} else []
    if keyword != "random_state":  # which scikit-learn sets on any estimator that has it
        settings.append({})
    for others in settings:
        given = outcome(use, tmp_path, others | {keyword: value})
        assert given is None or given != outcome(use, tmp_path, others), f"It is ignored beside {list(others)}."
