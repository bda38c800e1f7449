"""What the views say of a search for subsets, and of a fit that it chose."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.errors import counted, listing
from leastwise.least_squares import tables
from leastwise.least_squares.covariances.undefined import AfterSelection
from leastwise.least_squares.description import OLSDescription
from leastwise.model import notes
from leastwise.model.covariance import Reason
from leastwise.model.description import FitCall, shortened
from leastwise.render.document import Bullets, Document, Heading, Part
from leastwise.render.table import Table
from leastwise.validation import schemes

if TYPE_CHECKING:
    from leastwise.least_squares.subsets.result import SubsetsParts

METHODS = {"best": "Best subsets", "forward": "Forward selection", "backward": "Backward elimination"}
CRITERIA = {"adj_r2": "adjusted R-squared", "cp": "Cp", "aic": "AIC", "bic": "BIC", "cv": "held-out MSE"}
_MOST_ROWS = 60  # that are printed, around the chosen size
_MOST_NAMED = 40  # terms


def printout(parts: SubsetsParts) -> Document:
    """The document that `print` shows: the criteria at each size, and the model that is chosen."""
    layout = parts.grams.layout
    spec = layout.spec
    model = spec.formula if spec.form == "formula" else f"{spec.response.name} on {counted(layout.width, 'column')}"
    criterion = CRITERIA[parts.criterion]
    names = listing(parts.terms.names(parts.members[parts.chosen]), _MOST_NAMED) or "the intercept alone"
    sections: list[Part] = [
        Heading(f"{METHODS[parts.method]}: {shortened(model)}"),
        _by_size(parts),
        f"On {counted(parts.full.n, 'row')}, {criterion} chooses size {parts.sizes[parts.chosen]}: {names}.",
    ]
    if parts.held_out:
        method = schemes.in_words(parts.held_out.scheme, parts.held_out.folds)
        sections.append(f"Held-out error is by {method}, with the search repeated on each fold's training rows.")
    if every_note := tuple(notes_on(parts)):
        sections.append(Bullets(every_note))
    return Document(tuple(sections))


def _by_size(parts: SubsetsParts) -> Table:
    """The criteria, and how each model's terms differ from those of the row above."""
    start = max(min(parts.chosen - _MOST_ROWS // 2, len(parts.sizes) - _MOST_ROWS), 0)
    rows = slice(start, start + _MOST_ROWS)
    changes = []
    for before, after in pairwise([np.zeros_like(parts.terms.kept), *parts.members[rows]]):
        signed = [f"+{name}" for name in parts.terms.names(after & ~before)]
        signed += [f"-{name}" for name in parts.terms.names(before & ~after)]
        changes.append(listing(signed, _MOST_NAMED))
    information = "aic" if parts.criterion == "aic" else "bic"
    others = {"mse": "MSE", "se": "SE"} if parts.held_out else {"cp": "Cp", information: CRITERIA[information]}
    headings = {"adj_r2": "adj. R2"} | others
    columns = {heading: parts.criteria[name][rows] for name, heading in headings.items()}
    hidden = len(parts.sizes) - len(changes)
    omissions = [f"{counted(hidden, 'size')} not shown; the table of the result has them all."] if hidden else []
    return Table({"size": parts.sizes[rows], **columns, "terms in and out": np.array(changes, dtype=object)}, omissions)


def notes_on(parts: SubsetsParts) -> Iterator[str]:
    layout = parts.grams.layout
    counts = parts.grams.counts
    if parts.terms.kept.any():
        yield f"Kept in every model: {listing(parts.terms.names(parts.terms.kept), _MOST_NAMED)}."
    if parts.chosen == len(parts.sizes) - 1 and parts.ranks[-1] < parts.full.rank and parts.rss[-1]:
        yield "The chosen size is the largest that was searched, so a larger model may do better."
    if parts.held_out and parts.held_out.dependence > 0:
        yield schemes.dependence_note(parts.held_out.dependence, counts.in_the_data)
    yield from notes.about_condition(layout, counts)
    yield from notes.about_rows(counts)


@dataclass(frozen=True, eq=False)
class SelectedDescription(OLSDescription):
    """The description of a fit whose terms a search chose on the same rows."""

    @property
    def _covariance(self) -> AfterSelection:
        covariance = self.parts.covariance
        assert isinstance(covariance, AfterSelection)
        return covariance

    @property
    def heading(self) -> str:
        return f"{super().heading} on chosen terms"

    def call(self) -> FitCall:
        search = self._covariance.search
        size = self.parts.layout.width
        keywords: dict[str, Any] = {"method": search.method, "criterion": search.criterion}
        if search.keep:
            keywords["keep"] = list(search.keep)
        if size:
            keywords["max_size"] = size
        return FitCall("lw.subsets", keywords, formula=search.formula, ending=f".best({size})")

    def caveats(self, terms: Collection[str] | None = None) -> Iterator[str]:
        cause = tables.cause(self.parts, Reason.SELECTED)
        yield f"There are no standard errors, tests or confidence intervals: {cause}."

    def standard_errors(self) -> None:
        return None

    def intervals(self, level: float) -> None:
        return None

    @property
    def variant(self) -> str:
        return f"terms chosen by {METHODS[self._covariance.search.method].lower()}"

    @property
    def about_collinearity(self) -> str:
        return "among collinear terms the search decides which are kept, and others might predict as well"

    def about_r2(self) -> Iterator[str]:
        yield "The terms were chosen to fit these rows, so expect less on new ones."

    def tables(self) -> dict[str, Table]:
        return {}
