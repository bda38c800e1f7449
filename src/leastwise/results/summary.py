"""A summary of rows that can be added to another, saved, and fitted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from leastwise.atomic import FilePath
from leastwise.design.design import Design
from leastwise.design.rounded_levels import respelt
from leastwise.errors import LeastwiseError, counted, printable
from leastwise.passes.first_pass import Tally


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `leastwise.summarize` returns. Add it to another, `save` it, or pass it to `ols` or `ridge`."""

    tally: Tally
    folds: int  # dealt at random; 0 for none, and -1 for labels from the data

    @property
    def n(self) -> int:
        """The rows that it holds."""
        return self.tally.counts.used

    def __add__(self, other: Summary) -> Summary:
        if not isinstance(other, Summary):
            return NotImplemented
        own, theirs = (_identity(part.tally.design) | {"folds": part.folds} for part in (self, other))
        for aspect, value in own.items():
            if theirs[aspect] != value:
                raise LeastwiseError(
                    f"These summaries are of different models: they differ in their {aspect}. Make both with the same "
                    "formula and options, and without scale() or poly(), which learn from each part's own rows."
                )
        one = _spelt_like(self.tally, other.tally)
        two = _spelt_like(other.tally, self.tally)
        design = two.design if two.design.has_rounded_levels else one.design
        return Summary(replace(one, design=design) + replace(two, design=design), self.folds)

    def __radd__(self, other: int) -> Summary:
        return self if other == 0 else NotImplemented  # for sum()

    def save(self, path: FilePath) -> None:
        """Write it as JSON that `leastwise.load` reads."""
        from leastwise.store.files import save

        save(self, path)

    def __repr__(self) -> str:
        return f"Summary of {counted(self.n, 'row')} for {printable(self.tally.design.formula)}"


def _spelt_like(tally: Tally, other: Tally) -> Tally:
    if not (tally.design.has_rounded_levels and tally.found and other.found):
        return tally
    exact = other.found.levels
    levels = {name: respelt(name, own, exact.get(name, ())) for name, own in tally.found.levels.items()}
    return replace(tally, found=replace(tally.found, levels=levels))


def _identity(design: Design) -> dict[str, Any]:
    model = design.model
    return {
        "response": model.response.name,
        "terms": (
            [[model.variables[k] for k in term] for term in model.terms],
            model.intercept,
            design.form,
            design.width,
        ),
        "weights": design.weights and (design.weights, design.weight_kind),
        "learnt centres and bases": design.learnt,
    }
