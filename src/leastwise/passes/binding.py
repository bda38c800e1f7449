"""Bind the arguments of a call into a dataset, and find the training statistics that its variables need."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast, get_args

from leastwise.adding import ByKey, added
from leastwise.core.gram import Gram
from leastwise.design.condition import Condition
from leastwise.design.imputation import with_indicators
from leastwise.design.spec import ARRAY, Role, Roles, Spec, WeightKind, array_spec, mentions, spec_of
from leastwise.design.terms.base import Variable
from leastwise.design.terms.numeric import (
    MeanAndSD,
    gram_where_present,
    too_few_values,
    untrained_scales,
    with_scalings,
)
from leastwise.errors import LeastwiseError, checked_bool, in_syntax, listing, one_of, option, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.instruments import refuse_instruments
from leastwise.formula.lags import columns_behind, has_lags, lags_in
from leastwise.formula.syntax import Call, Name, Node, names_in, show, unshadowed_constants
from leastwise.passes.dataset import Dataset
from leastwise.passes.predictors import array_as_table, as_table, keeping_sparse, matrix_source
from leastwise.passes.selection import selected
from leastwise.sources.base import Source, Stateless
from leastwise.sources.columns import Batch
from leastwise.sources.memory import extended, library
from leastwise.sources.opening import NotedSource, are_records, open_table, row_counters
from leastwise.sources.streams import one_pass_only
from leastwise.threads import ordered_map

_MOST_WAYS = 2
_MOST_NAMES = 5  # a longer list of words is taken as labels without a look at the columns

_WEIGHT_KINDS = get_args(WeightKind)
_CLUSTER_KEYWORDS = ("cluster", "second_cluster")


@dataclass(frozen=True)
class _TrainingStatistic:
    """A statistic of an `expression` over all the rows, such as its mean, that a preliminary pass must find.

    `of_batch` gives results that add, or None for no rows. `alternative` is what could be written to avoid the pass.
    """

    expression: Node
    of_batch: Callable[[Scope], Any]
    alternative: str


def learn(spec: Spec, source: Source) -> Spec:
    """The spec as it is to be fitted: with its training statistics, and with any indicators of missing values."""
    spec = _with_statistics(spec, source)
    return with_indicators(spec) if spec.imputes else spec


def _with_statistics(spec: Spec, source: Source) -> Spec:
    """The spec with its training statistics, such as the means of scale(), found by preliminary passes.

    Each pass serves every call that waits for no other, so only nesting adds to their number.
    """
    if "(" not in spec.formula:  # it calls nothing, and may have a hundred thousand variables
        return spec
    while True:
        scales = _ready_scales(spec)
        statistics = {text: _scale_statistic(call) for text, call in scales.items()}
        statistics |= {each.name: _variable_statistic(each) for each in spec.variables if _is_ready(each)}
        if not statistics:
            return spec
        if source.once:
            name, statistic = next(iter(statistics.items()))
            raise one_pass_only(f"{name} (unlike {statistic.alternative})" if statistic.alternative else name)
        needs = dict.fromkeys(name for statistic in statistics.values() for name in names_in(statistic.expression))
        totals = source.reduce(needs, Stateless(partial(_totals_of_partition, statistics))) or ByKey({})
        spec = _trained(spec, scales, totals.values)


def _with_statistics_of(earlier: Spec, spec: Spec) -> Spec:
    """The spec with the earlier one's namesake in the place of each variable that would learn from the rows."""
    trained: dict[str, Any] = {each.name: each for each in (earlier.response, *earlier.variables)}

    def chosen(variable: Variable) -> Any:
        learns = variable.needs_training or any(untrained_scales(variable.expression))
        return trained.get(variable.name, variable) if learns else variable

    return replace(spec, response=chosen(spec.response), variables=tuple(map(chosen, spec.variables)))


def _ready_scales(spec: Spec) -> dict[str, Call]:
    calls = (call for each in (spec.response, *spec.variables) for call in untrained_scales(each.expression))
    return {show(call): call for call in calls if not any(untrained_scales(call.arguments[0]))}


def _is_ready(variable: Variable) -> bool:
    return variable.needs_training and not any(untrained_scales(variable.expression))


def _scale_statistic(call: Call) -> _TrainingStatistic:
    (argument,) = call.arguments
    return _TrainingStatistic(argument, partial(_gram_of, argument), "I((x - 50) / 10), with numbers of your own")


def _gram_of(expression: Node, scope: Scope) -> Gram | None:
    return gram_where_present(scope.numbers(expression))


def _variable_statistic(variable: Variable) -> _TrainingStatistic:
    return _TrainingStatistic(variable.expression, variable.training_statistic, variable.ONE_PASS_FORM)


def _totals_of_partition(
    statistics: dict[str, _TrainingStatistic], batches: Iterator[Batch], _partition: int
) -> ByKey | None:
    total: ByKey | None = added(ordered_map(partial(_totals_of_batch, statistics), batches))
    return total


def _totals_of_batch(statistics: dict[str, _TrainingStatistic], batch: Batch) -> ByKey:
    scope = Scope(batch, batch.read())
    return ByKey({name: statistic.of_batch(scope) for name, statistic in statistics.items()})


def _trained(spec: Spec, scales: dict[str, Call], totals: dict[str, Any]) -> Spec:
    """The spec with the `totals` of one preliminary pass built into its variables."""
    scalings = {}
    for text, call in scales.items():
        scaling = MeanAndSD.of(totals.get(text))
        if scaling is None:
            raise too_few_values(text, call.arguments[0])
        scalings[text] = scaling
    variables = [each.trained(totals.get(each.name)) if _is_ready(each) else each for each in spec.variables]
    return replace(
        spec,
        response=replace(spec.response, expression=with_scalings(spec.response.expression, scalings)),
        variables=tuple(replace(each, expression=with_scalings(each.expression, scalings)) for each in variables),
    )


class ColumnNames(tuple[str, ...]):
    """Strings that are known to name columns, as on the command line."""

    __slots__ = ()


def possible_names(cluster: Any) -> list[str]:
    """The strings in `cluster` that may name columns, as far as can be told without the data."""
    entries = [cluster] if isinstance(cluster, str) else cluster
    if not isinstance(entries, list | tuple) or len(entries) > _MOST_NAMES:
        return []
    names = [entry for entry in entries if isinstance(entry, str)]
    return list(dict.fromkeys([*names, *(part for name in names for part in _parts(name))]))


def role_of(name: str, source: Source) -> Role:
    """The role of a cluster column. As after a formula's |, "a:b" crosses two columns, unless one has that name."""
    parts = _parts(name)
    if name in source.names or len(parts) == 1:
        return Role(name)
    return Role(":".join(parts), crossed=parts)


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part.strip().strip("`") for part in name.split(":"))


def clustering_ways(cluster: Any, source: Source) -> list[Any]:
    """The one or two ways of clustering that `cluster` gives, each as a column's name or as labels."""
    ways = _split_ways(cluster, source)
    names = [way for way in ways if isinstance(way, str)]
    for name in names:
        _refuse_joined_names(name, source)
    if len(set(names)) < len(names):
        raise LeastwiseError(f"cluster names a column twice: {listing(map(quoted, names))}. Give each once.")
    if len(ways) > _MOST_WAYS:
        raise LeastwiseError(
            f"cluster has {len(ways)} columns, and clustering is in at most two ways. "
            "Where one column is nested in another, as firms are in industries, give only the coarser."
        )
    return ways


def _refuse_joined_names(name: str, source: Source) -> None:
    """Raise LeastwiseError for "firm + year" or "firm,year", which other programs take as two-way clustering."""
    parts = re.split(r"\s*[,+]\s*", name)
    if name not in source.names and len(parts) == _MOST_WAYS and set(parts) <= set(source.names):
        remedy = in_syntax(python=f"cluster={parts}", command=" ".join(option("cluster", part) for part in parts))
        raise LeastwiseError(f"There is no column {quoted(name)}. To cluster in two ways, give {remedy}.")


def _split_ways(cluster: Any, source: Source) -> list[Any]:
    if isinstance(cluster, list | tuple):
        return list(cluster) if _lists_columns(cluster, source) else [cluster]
    shape: tuple[int, ...] = getattr(cluster, "shape", ())
    if len(shape) <= 1:
        return [cluster]
    if hasattr(cluster, "columns"):
        return [cluster[name] for name in getattr(cluster, "column_names", cluster.columns)]
    return [cluster[:, k] for k in range(shape[1])] if shape[1] == _MOST_WAYS else [cluster]


def _lists_columns(entries: list[Any] | tuple[Any, ...], source: Source) -> bool:
    """Whether the entries are ways of clustering. A list with an entry for each row is always their labels."""
    if isinstance(entries, ColumnNames):
        return True
    if not 0 < len(entries) <= _MOST_NAMES or len(entries) == source.length:
        return False
    if not all(isinstance(entry, str) or hasattr(entry, "__len__") for entry in entries):
        return False
    if source.length is not None or source.remote:
        return True
    names = possible_names(entries)
    return not all(isinstance(entry, str) for entry in entries) or any(name in source.names for name in names)


@dataclass(frozen=True, kw_only=True)
class Extras:
    """The keywords that name a column of the data, or give an array beside it; and those that choose its rows."""

    weights: Any = None
    weight_kind: str = "precision"
    cluster: Any = None
    folds: Any = None
    time: Any = None
    unit: Any = None
    where: Any = None
    impute: bool = False

    def __post_init__(self) -> None:
        checked_bool("impute", self.impute)
        one_of("weight_kind", self.weight_kind, _WEIGHT_KINDS)
        if self.weight_kind != "precision" and self.weights is None:
            raise LeastwiseError(
                f"{option('weight_kind', self.weight_kind)} says what the weights mean, and there are none. "
                f"Give {option('weights')} too."
            )

    def by_keyword(self) -> dict[str, Any]:
        values = {"weights": self.weights, "cluster": self.cluster, "folds": self.folds, "time": self.time}
        return {keyword: value for keyword, value in values.items() if value is not None}

    def by_role(self, source: Source) -> dict[str, Any]:
        """The values of `by_keyword`, with an entry for each way of clustering."""
        values = self.by_keyword()
        if self.cluster is not None:
            values.update(zip(_CLUSTER_KEYWORDS, clustering_ways(self.cluster, source), strict=False))
        return values

    def possible_names(self) -> list[str]:
        """The columns to look for, before the data is open."""
        names = [value for value in (self.weights, self.folds, self.time) if isinstance(value, str)]
        if self.where is not None:
            names += columns_behind([Condition.of(self.where).expression])
        return names + possible_names(self.cluster) + possible_names(self.unit)

    def names_in(self, source: Source) -> list[str]:
        """The columns that have a role, which '.' leaves out."""
        named = {keyword: value for keyword, value in self.by_role(source).items() if isinstance(value, str)}
        roles = [*(_named_role(keyword, name, source) for keyword, name in named.items()), self.unit_in(source)]
        return [column for role in roles if role for column in role.columns]

    def unit_in(self, source: Source) -> Role | None:
        """The columns within whose combinations lags are taken."""
        if self.unit is None:
            return None
        if not isinstance(self.unit, str):
            raise LeastwiseError(
                f'{option("unit")} takes the name of a column, or several joined as in "firm:product".'
            )
        return role_of(self.unit, source)

    def other_expressions(self, source: Source) -> list[Node]:
        """The expressions outside the formula that have lags: that of the condition, if it has any."""
        where = has_lags(self.where) and Condition.of(self.where, unshadowed_constants(source.names))
        return [where.expression] if where else []


def _named_role(keyword: str, name: str, source: Source) -> Role:
    return role_of(name, source) if keyword in _CLUSTER_KEYWORDS else Role(name)


def for_fitting(first: Any, second: Any, extras: Extras, *, intercept: bool, earlier: Spec | None = None) -> Dataset:
    """The dataset to fit, with its condition and training statistics, from a formula and data or from X and y.

    The statistics that an `earlier` spec has are taken from it.
    """
    dataset = bind_arguments(first, second, extras, intercept=intercept)
    if earlier:
        dataset = Dataset(_with_statistics_of(earlier, dataset.spec), dataset.source)
    if extras.where is not None:
        dataset = with_condition(dataset, extras.where)
    return Dataset(learn(dataset.spec, dataset.source), dataset.source)


def bind_arguments(first: Any, second: Any, extras: Extras, *, intercept: bool) -> Dataset:
    """The dataset of all the rows, before any condition is applied or any training statistic is found."""
    checked_bool("intercept", intercept)
    if second is None:
        raise LeastwiseError("The data is missing. Call it with a formula and data, or with X and y.")
    if isinstance(second, str) and not isinstance(first, str) and "~" in second:
        raise LeastwiseError(f"{quoted(second)} is where the data should be. Give the formula first, then the data.")
    if isinstance(first, str):
        dataset = _from_formula(first if intercept else first + " - 1", second, extras)
    else:
        dataset = _from_xy(first, second, extras, intercept=intercept)
    if has_lags(first) or has_lags(extras.where):
        dataset = _with_lags(dataset, extras)
    elif extras.unit is not None:
        raise LeastwiseError(
            f"{option('unit')} is for lag(), lead() and diff(), and the formula has none. Leave it out: for an effect "
            f"of each unit, name it after a |, and for errors that are correlated within it, give {option('cluster')}."
        )
    if extras.impute:
        if dataset.source.sparse_width:
            raise _cannot_impute("sparse columns")
        dataset = replace(dataset, spec=replace(dataset.spec, fills={}))
    return _with_roles(dataset, extras) if extras.by_keyword() else dataset


def _with_lags(dataset: Dataset, extras: Extras) -> Dataset:
    from leastwise.passes import lags

    spec = dataset.spec
    wanted = lags_in([*spec.expressions, *extras.other_expressions(dataset.source)])
    if not wanted:  # each was of 0 periods
        return dataset
    if not isinstance(extras.time, str):
        raise LeastwiseError(
            f"{quoted(next(iter(wanted)))} goes by time. Give the name of the column of times as {option('time')}, "
            f"and for a panel that of the units as {option('unit')}."
        )
    source, panel = lags.for_fitting(dataset.source, wanted, extras.unit_in(dataset.source), extras.time)
    return Dataset(replace(spec, panel=panel), source)


def _cannot_impute(what: str) -> LeastwiseError:
    return LeastwiseError(f"{option('impute')} does not take {what}. Give a data frame or a dense array.")


def with_condition(dataset: Dataset, text: str) -> Dataset:
    """The dataset restricted to the rows that meet the condition in `text`."""
    spec = dataset.spec
    where = Condition.of(text, unshadowed_constants(dataset.source.names))
    if spec.array_width and any(name == ARRAY or name not in dataset.source.names for name in where.inputs):
        raise LeastwiseError(
            f"{option('where')} names columns, and those of an array X have no names. "
            "Give X as a data frame, or index X and y first."
        )
    return Dataset(replace(spec, where=where), selected(dataset.source, where))


def _with_roles(dataset: Dataset, extras: Extras) -> Dataset:
    by_keyword = {}
    arrays = {}
    for keyword, value in extras.by_role(dataset.source).items():
        if isinstance(value, str):
            by_keyword[keyword] = _named_role(keyword, value, dataset.source)
        else:
            column = unused_name(keyword, dataset.source.names)
            by_keyword[keyword] = Role(column, is_given=True)
            arrays[column] = value
    roles = Roles(
        weights=by_keyword.get("weights"),
        weight_kind=cast(WeightKind, extras.weight_kind),
        clusters=by_keyword.get("cluster"),
        second_clusters=by_keyword.get("second_cluster"),
        folds=by_keyword.get("folds"),
        time=by_keyword.get("time"),
    )
    return Dataset(replace(dataset.spec, roles=roles), extended(dataset.source, arrays) if arrays else dataset.source)


def _from_formula(formula: str, data: Any, extras: Extras) -> Dataset:
    refuse_instruments(formula)
    mentioned = mentions(formula)
    source = open_table(data, [*mentioned.anywhere, *extras.possible_names()])
    if source is None:
        raise LeastwiseError(
            f"A formula needs named columns, and the data is a {type(data).__name__}. "
            "Give a file, a data frame or a dict of columns; or call it with X and y."
        )
    constants = unshadowed_constants(source.names).intersection(mentioned.anywhere)
    if constants:
        mentioned = mentions(formula, constants)
    named = extras.names_in(source)
    source.require([*mentioned.anywhere, *named])
    if not mentioned.has_dot:
        spec = spec_of(formula, constants=constants)
        return Dataset(spec, keeping_sparse(source, data, spec, named))
    taken = {*mentioned.left, *mentioned.absorbed, *named}
    dot = [name for name in source.names if name not in taken]
    counters = row_counters(source, [name for name in dot if name not in mentioned.anywhere])
    leaves_out_counters = 0 < len(counters) < len(dot)
    if leaves_out_counters:
        dot = [name for name in dot if name not in counters]
    if not dot:
        raise LeastwiseError(
            "'.' stands for the other columns, and there are none. In a file, one without a heading can be named "
            "by its place: column1."
        )
    spec = spec_of(formula, dot=tuple(dot), constants=constants)
    source.require(columns_behind(each.expression for each in spec.variables))
    source = keeping_sparse(source, data, spec, named)
    if leaves_out_counters:
        shown = listing(map(quoted, counters))
        source = NotedSource(
            source, f"'.' leaves out {shown}, which counts the rows. To fit it, name it in the formula."
        )
    return Dataset(spec, source)


def _from_xy(X: Any, y: Any, extras: Extras, *, intercept: bool) -> Dataset:
    is_nested_list = isinstance(X, list | tuple) and not are_records(X)
    source = None if is_nested_list else as_table(X, extras.possible_names())
    if source is None and extras.impute:  # each column has gaps of its own, so each is a variable
        if isinstance(X, Source) or library(X) == "scipy":
            raise _cannot_impute("a sparse matrix or a Dask array")
        source = array_as_table(X)
    if source is None:
        source, width = matrix_source(X, None)
        spec = array_spec(width, has_intercept=bool(intercept))
    else:
        source.require(source.names)
        spec = _frame_spec(source.names, getattr(y, "name", None), extras.names_in(source), intercept=intercept)
        source = keeping_sparse(source, X, spec, extras.names_in(source))
    source.require(extras.names_in(source))
    return Dataset(spec, extended(source, {spec.response_inputs[0]: y}))


def _frame_spec(columns: Sequence[str], y_name: Any, named: list[str], *, intercept: bool) -> Spec:
    response = unused_name(y_name if isinstance(y_name, str) and y_name else "y", columns)
    formula = f"{show(Name(response))} ~ ."
    dot = tuple(name for name in columns if name not in named)
    return spec_of(formula if intercept else formula + " - 1", "frame", dot)


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name
