"""One pass over the training rows that gathers all that the checks and the plots need, in bounded memory."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.design.structure import PlacedTerm, Structure, two_valued
from leastwise.estimators.estimate import Estimate, Sums
from leastwise.formula.syntax import Name
from leastwise.inference import influence
from leastwise.inference.influence import Columns
from leastwise.inference.leverage import FULL_LEVERAGE
from leastwise.inference.neighbours import LevelSteps, Steps
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import scrambled
from leastwise.sources.columns import Numbers

SAMPLE = 3_000
EXTREMES = 50
_MOST_SQUARES = 20  # columns that are tried for curvature, besides the fitted values
_MOST_UNITS = 2  # factors within whose levels autocorrelation is sought
_FEWEST_UNITS = 10  # levels of such a factor
_MOST_BIAS = 0.25  # standard deviations by which small groups may move Breusch and Pagan's statistic
_NEGLIGIBLE_EIGENVALUE = 1e-11  # of a matrix of correlations
_SMALLEST_SD = 1e-300  # that can be divided by
_FEW_DF = 25  # residual degrees of freedom below which many a row has a large Cook's distance


@dataclass(frozen=True)
class Top:
    """The `size` rows with the largest keys."""

    size: int
    keys: Floats
    columns: Columns

    @staticmethod
    def of(size: int, keys: Floats, columns: Columns) -> Top:
        best = np.argpartition(-keys, size)[:size] if len(keys) > size else np.arange(len(keys))
        best = best[np.argsort(-keys[best], kind="stable")]
        return Top(size, keys[best], {name: values[best] for name, values in columns.items()})

    def __add__(self, other: Top) -> Top:
        columns = {
            name: np.concatenate([values, other.columns[name]])
            for name, values in self.columns.items()
            if name in other.columns
        }
        return Top.of(self.size, np.concatenate([self.keys, other.keys]), columns)


@dataclass(frozen=True)
class Products:
    """The cross-products of a basis B, (n, k), and of a few more columns Z, (n, j).

    `basis` is B'B. Where that is known to sum to the identity it is None, which saves most of the work.
    """

    basis: Floats | None
    cross: Floats
    own: Floats

    @staticmethod
    def of(basis: Floats, more: Floats, is_orthonormal: bool) -> Products:
        return Products(None if is_orthonormal else basis.T @ basis, basis.T @ more, more.T @ more)

    def __add__(self, other: Products) -> Products:
        basis = None if self.basis is None or other.basis is None else self.basis + other.basis
        return Products(basis, self.cross + other.cross, self.own + other.own)

    def left(self) -> tuple[Floats, int]:
        """Z'Z for what is left of Z after regressing it on B, and the rank of B."""
        cross = self.cross
        if self.basis is not None:
            sizes = np.sqrt(self.basis.diagonal())
            sizes[sizes == 0] = 1.0
            values, vectors = np.linalg.eigh(self.basis / sizes / sizes[:, None])
            kept = values > _NEGLIGIBLE_EIGENVALUE * values.max(initial=0.0)
            cross = (vectors[:, kept] / np.sqrt(values[kept])).T @ (cross / sizes[:, None])
        return self.own - cross.T @ cross, len(cross)


@dataclass(frozen=True)
class Plan:
    """What the pass gathers for one model.

    `squared` holds the columns whose squares are tried for curvature, by name. `thin` holds the terms whose
    groups have too few rows to compare their variances. `units` are the factors that may be a panel's units.
    """

    penalised: bool
    frequency: bool
    weighted: bool
    y_varies: bool
    squared: dict[str, int]
    thin: tuple[PlacedTerm, ...]
    units: tuple[PlacedTerm, ...]
    only: str | None


@dataclass(frozen=True)
class Survey:
    plan: Plan
    sums: Sums

    @property
    def is_binary(self) -> bool:
        """Whether y takes just two values."""
        return not self.sums["inner_y"] and self.plan.y_varies

    def shown(self) -> Columns:
        """The sampled rows and the extreme ones, each once."""
        parts = [self.sums[name].columns for name in ("sample", "highest", "lowest", "influential")]
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        once = np.unique(rows["row"] + 1j * rows["scaled"], return_index=True)[1]
        return {name: values[once] for name, values in rows.items()}


def survey(estimate: Estimate, rows: CodedDataset, expected: int, penalised: bool) -> Survey:
    layout = rows.layout
    structure = Structure(layout)
    plan = Plan(
        penalised=penalised,
        frequency=layout.spec.roles.weights_are_copies,
        weighted=layout.spec.roles.weights is not None,
        y_varies=bool(estimate.moments.low[-1] < estimate.moments.high[-1]),
        squared=_plain_columns(structure, estimate),
        thin=_thin_terms(structure, estimate) if estimate.ldl else (),
        units=() if penalised else _units(structure),
        only=only_column(layout),
    )
    sums = rows.reduce(partial(_of_piece, estimate, plan))
    influence.require_training_rows(estimate, expected, sums and sums["fingerprint"])
    assert sums
    return Survey(plan, sums)


def only_column(layout: Layout) -> str | None:
    """The one column of numbers or dates that the model is a function of, if there is just one."""
    columns = layout.spec.predictor_inputs
    return columns[0] if len(columns) == 1 and layout.spec.array_width <= 1 and not layout.factors else None


def _cooks_limit(estimate: Estimate) -> float:
    """The Cook's distance beyond which a row steers the fit."""
    return 0.5 if estimate.df_resid >= _FEW_DF else 1.0


def _plain_columns(structure: Structure, estimate: Estimate) -> dict[str, int]:
    """The strongest numeric main effects that could bend."""
    moments = estimate.moments
    can_bend = (moments.sd > 0) & ~two_valued(moments)
    strength = np.abs(np.nan_to_num(estimate.coef)) * moments.sd[:-1]
    plain = []
    for term in structure.terms:
        variable = term.variables[0]
        is_curved = variable.is_curve or (not isinstance(variable.expression, Name) and "^" in variable.name)
        if len(term.variables) == 1 and not term.cells and not is_curved and can_bend[term.columns[0]]:
            plain.append(term)
    plain.sort(key=lambda term: -strength[term.columns[0]])
    return {term.label: int(term.columns[0]) for term in plain[:_MOST_SQUARES]}


def _units(structure: Structure) -> tuple[PlacedTerm, ...]:
    factors = [term for term in structure.terms if term.is_factor and term.cells >= _FEWEST_UNITS]
    return tuple(sorted(factors, key=lambda term: -term.cells)[:_MOST_UNITS])


def _thin_terms(structure: Structure, estimate: Estimate) -> tuple[PlacedTerm, ...]:
    """The residuals of a small group share its fitted mean, so their sizes go together whatever the errors do.

    A group of c rows adds about 1 / (c - 1) to Breusch and Pagan's statistic, whose variance is 2 a column.
    """
    moments = estimate.moments
    is_dummy = two_valued(moments)
    with np.errstate(all="ignore"):
        share = (moments.mean - moments.low) / (moments.high - moments.low)
    group_rows = estimate.n * np.minimum(share, 1 - share)

    def rows_of(term: PlacedTerm) -> Floats:
        return np.where(is_dummy[term.columns], group_rows[term.columns], estimate.n / max(term.cells, 1))

    def is_thin(family: list[PlacedTerm]) -> bool:
        rows = np.concatenate([np.zeros(0), *map(rows_of, family)])
        return bool((1 / np.maximum(rows - 1, 1)).sum() > _MOST_BIAS * math.sqrt(2 * len(rows)))

    # Dummies that the user made are many terms, but act as one factor.
    own_dummies = [term for term in structure.terms if not term.cells and is_dummy[term.columns].all()]
    families = [*([term] for term in structure.terms if term.cells), own_dummies]
    return tuple(term for family in families if is_thin(family) for term in family)


@dataclass(frozen=True)
class _Residuals:
    """A block's rows at about unit size, so that fourth powers are safe in any units.

    `z` is [1 X y] standardised, and `f` the fitted values on y's scale there. `e` is the weighted residual of one
    of a row's `copies`. `roots` are those of the weights, and `q` is whitened: q * roots has orthonormal columns
    over all the rows, unless there is a penalty.
    """

    z: Floats
    q: Floats
    f: Floats
    e: Floats
    roots: Floats
    copies: Floats


def _of_piece(estimate: Estimate, plan: Plan, piece: Piece) -> Sums | None:
    block = piece.block
    if not block.n:
        return None
    moments = estimate.moments
    q = estimate.whitened(block) if estimate.ldl else np.empty((block.n, 0))
    rows = influence.places(piece) | influence.measures(estimate, block, plan.frequency, np.einsum("ij,ij->i", q, q))
    z = block.shifted(moments.mean, 1 / np.where(moments.sd > _SMALLEST_SD, moments.sd, 1.0))
    copies = block.picked_weights() if plan.frequency else np.ones(block.n)
    mean_square = estimate.rss / estimate.n or 1.0
    q *= np.sqrt(moments.weight) * estimate.coordinates.weight_scale
    scaled = _Residuals(
        z=z,
        q=q,
        f=z[:, -1] - rows["residual"] / (moments.sd[-1] or abs(moments.mean[-1]) or 1.0),
        e=rows["residual"] * estimate.coordinates.scale[-1] * np.sqrt(estimate.weights(block) / copies / mean_square),
        roots=np.sqrt(block.picked_weights() / moments.weight),
        copies=copies,
    )
    rows |= {"scaled": scaled.e, "file": np.full(block.n, piece.batch.name, dtype=object)}
    if plan.only and isinstance(column := piece.batch.read()[plan.only], Numbers):
        rows["x"] = column.hi[piece.positions()].ravel()
    y = block.picked(block.parts[-1].hi)[:, -1].astype(np.float64)
    sums = {
        "fingerprint": influence.fingerprint(estimate, block),
        "curve": _curve(plan, scaled),
        "inner_y": np.count_nonzero((y > moments.low[-1]) & (y < moments.high[-1])),
        "fitted_beyond_y": np.count_nonzero((rows["fitted"] < moments.low[-1]) | (rows["fitted"] > moments.high[-1])),
    }
    return Sums(
        sums | _sizes(estimate, plan, scaled, rows["leverage"]) | _order(plan, scaled, piece) | _rows(estimate, rows)
    )


def _curve(plan: Plan, scaled: _Residuals) -> Products:
    """The model's columns; then the ones, fitted^2, fitted^3, the squared columns and the residuals."""
    f = scaled.f
    roots = scaled.roots[:, None]
    basis = scaled.q if scaled.q.shape[1] else f[:, None]
    powers = np.column_stack([np.ones(len(f)), f * f, f * f * f, scaled.z[:, list(plan.squared.values())] ** 2])
    more = np.column_stack([powers * roots, scaled.e * np.sqrt(scaled.copies)])
    return Products.of(basis * roots, more, is_orthonormal=basis is scaled.q and not plan.penalised)


def _sizes(estimate: Estimate, plan: Plan, scaled: _Residuals, leverage: Floats) -> dict[str, object]:
    """The residuals' powers from 0 to 4, and regressions of their squares on the terms and on the fitted values."""
    e = scaled.e
    copies = scaled.copies
    f = scaled.f
    if plan.thin:
        # Small groups shrink their residuals, by unequal amounts, and a row that is alone has none.
        is_free = leverage < FULL_LEVERAGE
        e = e * np.sqrt(estimate.df_resid / estimate.n / np.where(is_free, 1 - leverage, np.inf))
        copies = np.where(is_free, copies, 0.0)
        basis = scaled.z[:, :-1][:, _comparable(estimate, plan)]
    else:
        basis = scaled.q if estimate.ldl else f[:, None]
    roots = np.sqrt(copies / estimate.n)[:, None]
    target = np.column_stack([np.ones(len(e)), e * e]) * roots
    is_orthonormal = basis is scaled.q and not plan.penalised and (plan.frequency or not plan.weighted)
    return {
        "powers": copies @ np.vander(e, 5, increasing=True),
        "spread_by_terms": Products.of(basis * roots, target, is_orthonormal),
        "spread_by_fitted": Products.of(np.column_stack([f, f * f]) * roots, target, is_orthonormal=False),
    }


def _comparable(estimate: Estimate, plan: Plan) -> Bools:
    """Which of [1 X] the variance is regressed on, when some terms are thin."""
    comparable = estimate.moments.varies(estimate.epsilons)[:-1]
    comparable[np.concatenate([term.columns for term in plan.thin])] = False
    return comparable


def _order(plan: Plan, scaled: _Residuals, piece: Piece) -> dict[str, object]:
    """Steps between neighbours, in the rows' order and within each unit; and which neighbours share a group."""
    sums: dict[str, object] = {"steps": Steps.of(np.column_stack([scaled.q * scaled.roots[:, None], scaled.e]))}
    for term in plan.units:
        is_set = scaled.z[:, term.columns] > 0
        codes = np.where(is_set.any(axis=1), is_set.argmax(axis=1) + 1, 0)
        sums[f"steps within {term.label}"] = LevelSteps.of(codes, len(term.columns) + 1, scaled.e, scaled.roots)
        sums[f"neighbours within {term.label}"] = _sharing(codes)
    if groups := piece.clusters():
        sums["neighbours in groups"] = _sharing(groups.codes)
    return sums


def _sharing(codes: Ints) -> Ints:
    """How many pairs of neighbours have the same code, and how many do not."""
    return np.bincount(codes[1:] != codes[:-1], minlength=2)


def _rows(estimate: Estimate, rows: Columns) -> dict[str, object]:
    """A random sample, the extremes, and counts of the rows that steer the fit."""
    e = rows["scaled"]
    is_alone = rows["leverage"] > FULL_LEVERAGE
    cooks = np.nan_to_num(rows["cooks_distance"])
    return {
        "sample": Top.of(SAMPLE, scrambled(np.bitwise_xor(rows["row"], e.view(np.int64))).astype(np.float64), rows),
        "highest": Top.of(EXTREMES, e, rows),
        "lowest": Top.of(EXTREMES, -e, rows),
        "influential": Top.of(EXTREMES, cooks, rows),
        "steering": np.count_nonzero(cooks > _cooks_limit(estimate)),
        "highest_leverage": Top.of(EXTREMES, rows["leverage"], rows),
        "alone": np.count_nonzero(is_alone),
    }
