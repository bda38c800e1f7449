"""A model's specification: its response, its variables, the terms that cross them, and the roles of other columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from leastwise.caching import cached_property
from leastwise.core.jit import Floats
from leastwise.design.condition import Condition
from leastwise.design.terms.absorbed import AbsorbedFactor, absorbed_factors
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import Fill, MatrixTerm, NumericTerm, OffsetTerm
from leastwise.design.terms.registry import Expansion, Terms, UndecidedTerm, response_of
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.functions import TextComparison, comparisons_at
from leastwise.formula.lags import columns_behind, has_lags, lags_in, with_lags
from leastwise.formula.syntax import (
    Chain,
    Dot,
    Formula,
    Lagged,
    Name,
    Node,
    is_text,
    names_in,
    parse,
    propagates_missing,
    show,
    walk,
)
from leastwise.sources.columns import Kind

WeightKind = Literal["precision", "frequency", "sampling"]


@dataclass(frozen=True)
class Role:
    """A column whose job is not predicting, such as the weights or the clusters.

    `is_given` means that the column was an array beside the data, so that later calls need it given again. Clusters may
    be the combinations of several `crossed` columns. `column` is then just their name, as in "a:b".
    """

    column: str
    is_given: bool = False
    crossed: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that it reads."""
        return self.crossed or (self.column,)


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The roles in a model. `second_clusters` cross the first, for two-way clustering. `time` orders the rows."""

    weights: Role | None = None
    weight_kind: WeightKind = "precision"
    clusters: Role | None = None
    second_clusters: Role | None = None
    folds: Role | None = None
    time: Role | None = None

    @property
    def weights_are_frequencies(self) -> bool:
        """Whether a weight counts identical rows."""
        return self.weight_kind == "frequency"

    @property
    def weights_are_precisions(self) -> bool:
        """Whether a row's variance is inversely proportional to its weight."""
        return self.weight_kind == "precision"

    @property
    def has_precisions(self) -> bool:
        return self.weights is not None and self.weights_are_precisions

    @property
    def cluster_ways(self) -> list[Role]:
        return [role for role in (self.clusters, self.second_clusters) if role]

    @property
    def groupings(self) -> list[Role]:
        """The roles that sort the rows into groups."""
        return [role for role in (self.clusters, self.second_clusters, self.folds, self.time) if role]

    def needs(self) -> dict[str, Kind | None]:
        """The columns that the roles read, each with the kind to read it as, or None for whichever it holds."""
        needs: dict[str, Kind | None] = {self.weights.column: "number"} if self.weights else {}
        if self.time:
            needs.setdefault(self.time.column, None)  # numbers and dates have an order, which their spellings may lack
        for role in self.groupings:
            for name in role.columns:
                needs.setdefault(name, "label")
        return needs


Calendar = Literal["numbers", "months", "weekdays", "days", "microseconds"]


@dataclass(frozen=True, kw_only=True)
class Panel:
    """What lags go by: the `time` within each `unit`. One period is a `step` on the `calendar`, as training found."""

    unit: Role | None
    time: str
    calendar: Calendar | None = None
    step: float | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return (*(self.unit.columns if self.unit else ()), self.time)

    @property
    def period(self) -> str:
        """The length of a period, in words."""
        assert self.calendar
        assert self.step
        if self.calendar == "numbers":
            return f"{self.step:.3g}" if self.step < 1 else f"{self.step:,.10g}"
        count, noun = (self.step / 1e6, "seconds") if self.calendar == "microseconds" else (self.step, self.calendar)
        return f"{count:,.10g} {noun[:-1] if count == 1 else noun}"


Form = Literal["formula", "frame", "array"]
ARRAY = "x"  # the name of the one input of a model on arrays
_NO_ROLES = Roles()


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """The specification of a model, as it was asked for.

    Each of the `crossings` is a term, as positions in `variables`. An offset is a variable in no term. `form` is how
    the model was called: with a formula, or with X as a frame or an array. `formula` is for display, and `dot` holds
    the columns that its '.' stood for. The `absorbed` factors follow its '|', and take the place of the intercept.
    `fitted_inputs` and `fill_values` are for the new rows of a fit that dropped columns: see `layout.without_dropped`.
    A model that `is_verbatim` was saved in format 1 or 2, and reads its columns `as_stored`. One that imputes
    has `fills`, by variable, once it has observed the rows: see `design.imputation`. One with lags has a `panel`.
    """

    formula: str
    form: Form
    response: NumericTerm
    variables: tuple[Variable, ...]
    crossings: tuple[tuple[int, ...], ...]
    has_intercept: bool
    roles: Roles = _NO_ROLES
    absorbed: tuple[AbsorbedFactor, ...] = ()
    dot: tuple[str, ...] = ()
    ignored_powers: tuple[str, ...] = ()  # such as x^2, which among terms is just x
    where: Condition | None = None
    fitted_inputs: tuple[str, ...] = ()
    fill_values: Floats | None = None
    is_verbatim: bool = False
    fills: Mapping[str, Fill] | None = None
    panel: Panel | None = None

    @cached_property
    def lags(self) -> dict[str, Lagged]:
        """The inputs that are lags, leads or differences, by name."""
        if not self.panel:
            return {}
        return lags_in([*self.expressions, *([self.where.expression] if self.where else [])])

    @property
    def expressions(self) -> list[Node]:
        """The expressions of the response, the variables and the absorbed factors."""
        absorbed = (expression for factor in self.absorbed for expression in factor.expressions + factor.slopes)
        return [*(each.expression for each in (self.response, *self.variables)), *absorbed]

    @property
    def imputes(self) -> bool:
        return self.fills is not None

    @cached_property
    def predictor_inputs(self) -> tuple[str, ...]:
        """The columns of the data that the terms read."""
        return _inputs(self.variables)

    @cached_property
    def response_inputs(self) -> tuple[str, ...]:
        return _inputs([self.response])

    @cached_property
    def numeric_inputs(self) -> set[str]:
        """The columns whose numbers are used as they stand, and so must be finite."""
        variables = [each for each in (self.response, *self.variables) if not isinstance(each, FactorTerm)]
        names = {each.expression.text for each in variables if isinstance(each.expression, Name)}
        names.update(node.text for each in self.absorbed for node in each.slopes if isinstance(node, Name))
        return names | {role.column for role in (self.roles.weights, self.roles.time) if role}

    @cached_property
    def level_inputs(self) -> set[str]:
        """The columns whose levels may be used, and not just any numbers behind those."""
        names = {
            each.expression.text
            for each in self.variables
            if _may_be_factor(each) and isinstance(each.expression, Name)
        }
        for part in (part for each in (self.response, *self.variables) for part in walk(each.expression)):
            is_equality = isinstance(part, Chain) and part.rest[0][0] in ("==", "!=", "%in%")
            if is_equality and (len(names_in(part)) > 1 or any(map(is_text, walk(part)))):
                names.update(names_in(part))
        return names

    @cached_property
    def compared_with_words(self) -> set[str]:
        """The columns that a term compares with text that has no digit."""
        parts = (
            TextComparison.of(each)
            for variable in self.variables
            for part in walk(variable.expression)
            for each in comparisons_at(part)
        )
        return {each.column for each in parts if each and not any(map(str.isdigit, each.text))}

    @cached_property
    def absorbed_inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for factor in self.absorbed for name in factor.inputs))

    @cached_property
    def slope_counts(self) -> tuple[int, ...]:
        """Each absorbed factor's number of slopes, or nothing if none has any."""
        counts = tuple(len(factor.slopes) for factor in self.absorbed)
        return counts if any(counts) else ()

    @cached_property
    def slope_inputs(self) -> tuple[str, ...]:
        """The columns of the data that the absorbed slopes read."""
        return tuple(dict.fromkeys(name for each in self.absorbed for node in each.slopes for name in names_in(node)))

    @property
    def typed_inputs(self) -> tuple[str, ...]:
        """The columns whose kinds a layout records: those of the terms, the response and the absorbed slopes."""
        return self.predictor_inputs + self.response_inputs + self.slope_inputs

    def absorbed_needs(self) -> dict[str, Kind | None]:
        """The columns that the absorbed factors read: as text if named alone, and otherwise as what they hold."""
        computed = [node for factor in self.absorbed for node in factor.expressions if not isinstance(node, Name)]
        inside = {name for node in computed for name in names_in(node)}
        return {name: None if name in inside else "label" for name in self.absorbed_inputs}

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """The positions of the offsets in `variables`."""
        return tuple(k for k, variable in enumerate(self.variables) if isinstance(variable, OffsetTerm))

    @property
    def target(self) -> str:
        """The name of what the terms are fitted to: the response, less any offsets."""
        return " - ".join([self.response.name, *(self.variables[k].name for k in self.offsets)])

    @cached_property
    def has_missing_logic(self) -> bool:
        """Whether a value may be present though a cell behind it is missing, as with ifelse(), or the reverse."""
        if self.imputes:
            return True
        if "(" not in self.formula:  # it calls nothing, and may have a hundred thousand variables
            return False
        return not all(map(propagates_missing, self.expressions))

    @cached_property
    def factors(self) -> dict[str, FactorTerm]:
        return {variable.name: variable for variable in self.variables if isinstance(variable, FactorTerm)}

    @cached_property
    def array_width(self) -> int:
        """The number of columns of X if it was a two-dimensional array, and otherwise 0."""
        if self.form == "array" and isinstance(self.variables[0], MatrixTerm):
            return self.variables[0].width
        return 0

    def columns_in(self, name: str) -> list[str]:
        """What messages call the columns of one input: just its name, unless it is a matrix."""
        if name not in self._matrices:
            return [name]
        return self._matrices[name].column_names()

    @cached_property
    def _matrices(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables if isinstance(variable, MatrixTerm)}

    def needs(self) -> dict[str, Kind | None]:
        """The columns that a first pass reads. One that is only ever a factor is read as text, as it is spelt."""
        return dict(self._needs)

    @cached_property
    def _needs(self) -> dict[str, Kind | None]:
        needs: dict[str, Kind | None] = dict.fromkeys(self.predictor_inputs + self.response_inputs)
        as_factor = Counter(
            variable.expression.text
            for variable in self.variables
            if isinstance(variable, FactorTerm) and isinstance(variable.expression, Name)
        )
        if as_factor:
            uses = Counter(name for each in (self.response, *self.variables) for name in names_in(each.expression))
            needs.update((name, "label") for name, count in as_factor.items() if uses[name] == count)
        needs.update(dict.fromkeys(self.slope_inputs))
        for name, kind in (*self.roles.needs().items(), *self.absorbed_needs().items()):
            needs.setdefault(name, kind)
        return needs


def _may_be_factor(variable: Variable) -> bool:
    return isinstance(variable, FactorTerm | UndecidedTerm)


def _inputs(variables: Iterable[Variable]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for variable in variables for name in names_in(variable.expression)))


@dataclass(frozen=True)
class Mentions:
    """The columns that a formula names: on its left, after its |, and `anywhere`. With `has_dot`, it wants more."""

    left: tuple[str, ...]
    absorbed: tuple[str, ...]
    anywhere: tuple[str, ...]
    has_dot: bool


def parsed_with_lags(formula: str, constants: frozenset[str]) -> Formula:
    """Parse a formula, with a `Lagged` for each call of lag(), lead() or diff()."""
    parsed = parse(formula, constants)
    return with_lags(parsed) if has_lags(formula) else parsed


@lru_cache(maxsize=64)
def mentions(formula: str, constants: frozenset[str] = frozenset()) -> Mentions:
    """Parse a formula for the columns that it names, before there is any data."""
    parsed = parsed_with_lags(formula, constants)
    response = response_of(parsed.response)
    expansion = Expansion(dot=())
    expansion.terms(parsed.terms)
    absorbed = [node for factor in absorbed_factors(parsed.absorbed) for node in factor.expressions + factor.slopes]
    return Mentions(
        left=tuple(columns_behind([response.expression])),
        absorbed=tuple(columns_behind(absorbed)),
        anywhere=tuple(columns_behind([*(each.expression for each in (response, *expansion.variables)), *absorbed])),
        has_dot=Dot() in walk(parsed.terms),
    )


@lru_cache(maxsize=64)
def spec_of(
    formula: str, form: Form = "formula", dot: tuple[str, ...] = (), constants: frozenset[str] = frozenset()
) -> Spec:
    """Parse a formula into a spec. Terms come in R's order: by the number of their variables, then as written."""
    parsed = parsed_with_lags(formula, constants)
    # The columns of a frame keep their names as they are, without the backticks that a formula would need.
    expansion = Expansion([UndecidedTerm(show(Name(name)) if form == "formula" else name, Name(name)) for name in dot])
    written = expansion.terms(parsed.terms)
    offsets = _offsets(expansion.variables, written)
    terms = sorted((term for term in written if term.isdisjoint(offsets)), key=len)
    response = response_of(parsed.response)
    if any(len(term) == 1 and expansion.variables[min(term)].name == response.name for term in terms):
        raise LeastwiseError(f"{quoted(response.name)} is on both sides of the formula. Remove it from the right.")
    absorbed = absorbed_factors(parsed.absorbed)
    if not (terms or absorbed or expansion.has_intercept):
        raise LeastwiseError("The formula has no terms and no intercept. Put a column, or 1, on its right.")
    used = sorted(offsets.union(*terms))
    renumbered = {old: new for new, old in enumerate(used)}
    return Spec(
        formula=formula,
        form=form,
        response=response,
        variables=tuple(expansion.variables[k] for k in used),
        crossings=tuple(tuple(renumbered[k] for k in sorted(term)) for term in terms),
        has_intercept=expansion.has_intercept and not absorbed,
        absorbed=absorbed,
        dot=dot,
        ignored_powers=tuple(expansion.ignored_powers),
    )


def _offsets(variables: list[Variable], terms: Terms) -> set[int]:
    """The positions of the offsets among the variables. It raises unless each is simply added to the other terms."""
    offsets = {k for k, variable in enumerate(variables) if isinstance(variable, OffsetTerm)}
    for k in offsets:
        if [term for term in terms if k in term] != [{k}]:
            raise LeastwiseError(
                f"{quoted(variables[k].name)} can only be added to the other terms, as in y ~ x + offset(z). "
                "To subtract or multiply, do so inside it: offset(-2 * z)."
            )
    return offsets


@lru_cache(maxsize=64)
def array_spec(width: int, *, has_intercept: bool) -> Spec:
    """The spec of y on an array of `width` columns, or of one dimension if that is 0."""
    spec = spec_of(f"y ~ {ARRAY}" if has_intercept else f"y ~ {ARRAY} - 1", "array")
    if not width:
        return spec
    return replace(spec, variables=(MatrixTerm(ARRAY, Name(ARRAY), count=width),))
