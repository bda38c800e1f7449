"""The commands' options, in groups that several commands share. A field is named as the library's keyword is."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer


def _option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


Paths = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="Files (CSV, xlsx, Parquet and more) or folders; - is standard input."),
]
Weights = Annotated[str | None, _option("Column of weights: inverse variances, as in R.", metavar="COL")]
Method = Annotated[str | None, _option("Of prediction intervals: empirical or normal.", metavar="NAME")]
Unseen = Annotated[str, _option("For a new level: nan (default), or average.", metavar="RULE")]
Bounds = Annotated[
    list[str] | None,
    _option("Bound a term's coefficients, as in area=0: or age=-1:1, or all, as in 0: alone.", metavar="TERM=LOW:HIGH"),
]
Window = Annotated[int | None, _option("Fit each rolling window of this many periods, or rows.", metavar="N")]
Json = Annotated[bool, _option("Print one JSON object.", "--json")]
Level = Annotated[float, _option("Of the intervals (default 0.95).", metavar="P")]
Scale = Annotated[str, _option("Of predictions: model (default), or response to undo a transform.", metavar="NAME")]


@dataclass(frozen=True, kw_only=True)
class FitInputs:
    """The formula, files, rows, groups and weights of a fit."""

    formula: Annotated[
        str,
        typer.Argument(
            metavar="FORMULA",
            help='As in R, in quotes: "y ~ a + log(b)", or "y ~ ." for all columns. '
            'Fixed effects follow a | in ols and iv: "y ~ x | firm + year". '
            'For iv, end in "| x ~ z", where z is the instrument for x.',
        ),
    ]
    files: Paths
    where: Annotated[
        str | None,
        _option("""Fit only the rows that meet this, such as "year >= 1985 & state != 'tx'".""", metavar="TEST"),
    ] = None
    impute: Annotated[bool, _option("Fill the predictors' gaps, and keep those rows.", "--impute")] = False
    by: Annotated[
        list[str] | None, _option("Fit each group of this column by itself. May be repeated.", metavar="COL")
    ] = None
    weights: Weights = None
    weight_kind: Annotated[str, _option("precision (default), frequency for counts, or sampling.", metavar="KIND")] = (
        "precision"
    )


@dataclass(frozen=True, kw_only=True)
class LeastSquaresOnly:
    """The options of ols alone."""

    cov: Annotated[
        str | None,
        _option(
            "Robust: HC0 to HC3, or HAC for Newey-West. With --cluster: CR2 (default), CR3, or HC1 as in Stata.",
            metavar="KIND",
        ),
    ] = None
    cluster: Annotated[
        list[str] | None, _option("Cluster by this column, or by a:b. Repeat it for two ways.", metavar="COL")
    ] = None
    lags: Annotated[
        int | None, _option("For HAC: the lags of Newey-West. The default suits persistence.", metavar="N")
    ] = None
    sigma2: Annotated[float | None, _option("A known error variance.", metavar="V")] = None
    bounds: Bounds = None
    cv: Annotated[str | None, _option("Measure the held-out error: K folds, loo or forward.", metavar="K")] = None
    window: Window = None


@dataclass(frozen=True, kw_only=True)
class PenaltyOptions:
    """The options that ridge and lasso share."""

    alpha: Annotated[
        str | None, _option("The penalty, or a grid such as 0.1,1,10. By default it is tuned.", metavar="A")
    ] = None
    rule: Annotated[str, _option("min (default), or 1se for the one-standard-error rule.", metavar="NAME")] = "min"
    standardize: Annotated[bool, _option("Penalise columns scaled to unit variance (default).")] = True
    standardize_numbers: Annotated[bool, _option("Scale all but the dummies.", "--standardize-numbers")] = False
    penalize_intercept: Annotated[bool, _option("Penalise the intercept too.", "--penalize-intercept")] = False
    unpenalized: Annotated[list[str] | None, _option("A term to leave free. May be repeated.", metavar="TERM")] = None
    penalty_weights: Annotated[
        list[str] | None, _option("Multiply a term's penalty. May be repeated.", metavar="TERM=WEIGHT")
    ] = None
    bounds: Bounds = None


@dataclass(frozen=True, kw_only=True)
class RidgeOnly:
    """The options of ridge alone."""

    solver: Annotated[str, _option("auto, direct, or iterative for very many columns.", metavar="NAME")] = "auto"
    cv: Annotated[str | None, _option("K folds (10 when tuning), loo, forward or gcv.", metavar="K")] = None
    window: Window = None


@dataclass(frozen=True, kw_only=True)
class LassoOnly:
    """The options of lasso alone."""

    l1_ratio: Annotated[float, _option("1 (default) is the lasso, and less the elastic net.", metavar="SHARE")] = 1.0
    positive: Annotated[bool, _option("Allow no penalised coefficient below zero.", "--positive")] = False
    cv: Annotated[str | None, _option("K folds (10 when tuning), forward or gcv.", metavar="K")] = None


@dataclass(frozen=True, kw_only=True)
class SubsetsOnly:
    """The options of subsets alone."""

    method: Annotated[str, _option("best (default), forward or backward.", metavar="NAME")] = "best"
    criterion: Annotated[str, _option("bic (default), aic, cp, adj_r2 or cv.", metavar="NAME")] = "bic"
    max_size: Annotated[int | None, _option("The most coefficients, besides the intercept.", metavar="N")] = None
    keep: Annotated[list[str] | None, _option("A term for every model. May be repeated.", metavar="TERM")] = None
    size: Annotated[int | None, _option("Fit the model of this size, not the one chosen.", metavar="N")] = None
    cv: Annotated[str | None, _option("For --criterion cv: K folds (default 10), or forward.", metavar="K")] = None


@dataclass(frozen=True, kw_only=True)
class PCROnly:
    """The options of pcr alone."""

    components: Annotated[int | None, _option("How many to use. By default that is tuned.", metavar="N")] = None
    rule: Annotated[str, _option("min (default), or 1se for the one-standard-error rule.", metavar="NAME")] = "min"
    standardize: Annotated[bool, _option("Scale the columns to unit variance first (default).")] = True
    cv: Annotated[str | None, _option("K folds (10 when tuning), forward or gcv.", metavar="K")] = None


@dataclass(frozen=True, kw_only=True)
class FoldOptions:
    """How rows are assigned to folds for cross-validation."""

    folds: Annotated[str | None, _option("Column of fold labels.", metavar="COL")] = None
    unit: Annotated[str | None, _option("Column of units, within which lags are taken.", metavar="COL")] = None
    time: Annotated[str | None, _option("Column of times. Alone, it makes the folds forward.", metavar="COL")] = None
    gap: Annotated[int | None, _option("Periods left out before each forward fold (default 0).", metavar="N")] = None
    seed: Annotated[int | None, _option("Of the shuffle into folds (default 0).", metavar="N")] = None


@dataclass(frozen=True, kw_only=True)
class Output:
    """What to print and write after a fit."""

    estimate: Annotated[
        list[str] | None, _option('Arithmetic on the coefficients, such as "a + b". May be repeated.', metavar="EXPR")
    ] = None
    means: Annotated[str | None, _option("The marginal mean at each level of this term.", metavar="TERM")] = None
    pairs: Annotated[str | None, _option("The difference between every two of its levels.", metavar="TERM")] = None
    adjust: Annotated[str | None, _option("For --pairs: tukey (default), holm or none.", metavar="NAME")] = None
    slopes: Annotated[str | None, _option("The average marginal effect of this column.", metavar="COL")] = None
    for_each: Annotated[
        list[str] | None, _option("Give the means, pairs or slopes in each group of this column.", metavar="COL")
    ] = None
    anova: Annotated[int | None, _option("Test each term, by type 1, 2 or 3.", metavar="TYPE")] = None
    test: Annotated[
        list[str] | None, _option('Test a term, or such as "a = b". Repeat it for a joint test.', metavar="TERM")
    ] = None
    vif: Annotated[bool, _option("Each term's variance inflation factor.", "--vif")] = False
    event_study: Annotated[bool, _option("The effect in each period of i() or sunab().", "--event-study")] = False
    event_plot: Annotated[str | None, _option("Draw the event study, as PNG, PDF or SVG.", metavar="F.png")] = None
    inverse: Annotated[
        list[float] | None, _option("Find the x that gives this reading of y. May be repeated.", metavar="Y")
    ] = None
    replicates: Annotated[int, _option("The readings that each --inverse is the mean of (default 1).", metavar="N")] = 1
    reading_weight: Annotated[
        str | None, _option("For --inverse after a weighted fit: a number, or such as 1/x^2.", metavar="W")
    ] = None
    at: Annotated[
        list[str] | None,
        _option(
            "Predict at this value, or hold it for another question. Repeat it for more columns and more values.",
            metavar="COL=VALUE",
        ),
    ] = None
    level: Level = 0.95
    scale: Scale = "model"
    calibrate: Annotated[
        str | None, _option("Take prediction intervals from the residuals on this file.", metavar="FILE")
    ] = None
    check: Annotated[bool, _option("Run the diagnostics of the model's assumptions.", "--check")] = False
    explain: Annotated[bool, _option("Show the working, step by step.", "--explain")] = False
    as_json: Json = False
    style: Annotated[str, _option("Print as text (default), markdown, latex or html.", "--format", metavar="STYLE")] = (
        "text"
    )
    save: Annotated[str | None, _option("Write the model, for predict and score.", metavar="M.json")] = None
    report: Annotated[str | None, _option("Write a one-page report.", metavar="R.html")] = None
    effects: Annotated[str | None, _option("Write the fixed effects.", metavar="E.csv")] = None
    held_out: Annotated[str | None, _option("Write each row's held-out prediction.", metavar="P.csv")] = None
    influence: Annotated[str | None, _option("Write each row's leverage and influence.", metavar="I.csv")] = None
    title: Annotated[str | None, _option("The report's title.", metavar="TEXT")] = None
    focus: Annotated[
        list[str] | None, _option("A term for the report to lead with. May be repeated.", metavar="TERM")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ModelInputs:
    """The saved model, and the rows that predict or score applies it to."""

    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file written by --save.")]
    files: Paths
    weights: Weights = None


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """The options of predict alone."""

    interval: Annotated[str | None, _option("Add bounds: prediction or confidence.", metavar="KIND")] = None
    level: Level = 0.95
    method: Method = None
    scale: Scale = "model"
    unseen: Unseen = "nan"
    contributions: Annotated[bool, _option("Add each term's part of the prediction.", "--contributions")] = False
    output: Annotated[
        str | None, _option("Write here, not to standard output.", "-o", "--output", metavar="OUT.csv")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    """The options of score alone."""

    level: Level = 0.95
    method: Method = None
    scale: Scale = "model"
    unseen: Unseen = "nan"
    as_json: Json = False


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """The options of export."""

    model: Annotated[str, typer.Argument(metavar="MODEL", help="A file written by --save.")]
    table: Annotated[str, _option("The table to predict, such as houses or sales.houses.", "--table", metavar="NAME")]
    dialect: Annotated[str, _option("duckdb (default), sqlite or postgres.", metavar="NAME")] = "duckdb"
    name: Annotated[str, _option("Of the new column (default prediction).", "--name", metavar="COL")] = "prediction"
    scale: Scale = "model"
    unseen: Unseen = "nan"
    output: Annotated[
        str | None, _option("Write here, not to standard output.", "-o", "--output", metavar="OUT.sql")
    ] = None


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    """The options of compare."""

    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Files written by --save.")]
    names: Annotated[list[str] | None, _option("A model's heading. Repeat it for each.", metavar="TEXT")] = None
    keep: Annotated[list[str] | None, _option("A term to show. May be repeated.", metavar="TERM")] = None
    labels: Annotated[
        list[str] | None, _option("What to call a variable or a row. May be repeated.", metavar="NAME=TEXT")
    ] = None
    latex_labels: Annotated[list[str] | None, _option("A label that is written in LaTeX.", metavar="NAME=TEX")] = None
    stars: Annotated[bool, _option("Mark p under 0.05, 0.01 and 0.001.", "--stars")] = False
    stars_at: Annotated[str | None, _option("Mark p under these, such as 0.1,0.05,0.01.", metavar="P,P")] = None
    digits: Annotated[int | None, _option("Decimal places.", metavar="N")] = None
    stats: Annotated[list[str] | None, _option("The statistics, such as n,clusters,r2.", metavar="NAMES")] = None
    rows: Annotated[
        list[str] | None, _option("Add a row, as in Controls=No,Yes. NAME= removes one.", metavar="NAME=CELLS")
    ] = None
    notes: Annotated[list[str] | None, _option("Add a note. May be repeated.", metavar="TEXT")] = None
    replace_notes: Annotated[bool, _option("Leave out the table's own notes.", "--replace-notes")] = False
    caption: Annotated[str | None, _option("The table's caption.", metavar="TEXT")] = None
    label: Annotated[str | None, _option("For LaTeX: the key to refer to it by.", metavar="KEY")] = None
    booktabs: Annotated[bool, _option("For LaTeX: draw the rules with booktabs.", "--booktabs")] = False
    style: Annotated[
        str | None, _option("Print as text (default), markdown, latex, html or csv.", "--format", metavar="STYLE")
    ] = None
    output: Annotated[
        str | None,
        _option("Write a .tex, .docx, .html, .md, .txt or .csv file.", "-o", "--output", metavar="FILE"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keywords of `leastwise.read`, and the number of threads."""

    separator: Annotated[
        str | None, _option("Between cells, if it is not found: one character, tab or space.", metavar="CHAR")
    ] = None
    decimal: Annotated[str | None, _option("The decimal mark, where 2.600 could be either: . or ,", metavar="MARK")] = (
        None
    )
    dates: Annotated[
        list[str] | None, _option("For 01/02/2024, dmy or mdy. For 20240201 or 2024.02, ymd.", metavar="ORDER")
    ] = None
    sheet: Annotated[str | None, _option("A workbook's sheet, by name or number.", metavar="NAME")] = None
    encoding: Annotated[str | None, _option("Of text that is not UTF-8, UTF-16 or cp1252.", metavar="NAME")] = None
    missing: Annotated[
        list[str] | None,
        _option("A value that means a missing one; COL=VALUE for one column. May be repeated.", metavar="VALUE"),
    ] = None
    skip: Annotated[
        list[str] | None, _option("Lines to leave out, such as 2,14,20-25 or east.csv:14.", metavar="LINES")
    ] = None
    header: Annotated[str | None, _option("The header's line, or none.", metavar="LINE")] = None
    as_is: Annotated[bool, _option("Take every row and value as data, and NA as a word.", "--as-is")] = False
    percent: Annotated[list[str] | None, _option("A column of percentages, with % or without.", metavar="COL")] = None
    years_from: Annotated[
        int | None, _option("The first year that two digits stand for (default 1969).", metavar="YEAR")
    ] = None
    threads: Annotated[int | None, _option("Use this many threads.", metavar="N")] = None
