"""What a regression table calls its rows and responses: the user's labels, carried into levels and interactions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from leastwise.design.layout import INTERCEPT
from leastwise.model.description import CoefficientRow, Multiplicand
from leastwise.render.formats import Latex, joined

_TIMES = " × "
_FACTOR = re.compile(r"(?:factor|as\.factor|C|relevel)\(([^(),]+)(?:,.*)?\)")
_WITH_SLOPES = re.compile(r"(.+?)\[(.+)\]")
# What stands on either side of a name in a note. They tell a column called a or error from the same word in the prose.
_BEFORE_A_NAME = r"(^|[,:] |\b(?:of|for|within|and) )"
_AFTER_A_NAME = r"(?=$|[.,:](?: |$)| (?:and|but|is|does|do|already|therefore|taken)\b)"
# A journal's names for the table's own rows. The others only gain a capital.
_TYPESET = {
    INTERCEPT: "Intercept",
    "n": "Observations",
    "R-squared": Latex("$R^2$", "R²"),
    "adjusted R-squared": Latex("Adjusted $R^2$", "Adjusted R²"),
    "within R-squared": Latex("Within $R^2$", "Within R²"),
    "F against the model before": Latex("$F$ against previous model", "F against previous model"),
    "its degrees of freedom": Latex("Degrees of freedom of $F$", "Degrees of freedom of F"),
    "its p": Latex("$p$-value of $F$", "p-value of F"),
    "l1_ratio": "L1 ratio",
}


def variable_of(name: str) -> str:
    """The column that a variable reads if it is factor(year) or `a name`, and otherwise the variable itself."""
    factor = _FACTOR.fullmatch(name)
    return (factor[1] if factor else name).strip("`")


def effects_in(absorbed: str) -> list[str]:
    """The sets of effects that an absorbed factor stands for: firm[a, b] has firm, firm[a] and firm[b]."""
    found = _WITH_SLOPES.fullmatch(absorbed)
    if not found:
        return [absorbed]
    return [found[1], *(f"{found[1]}[{slope}]" for slope in re.split(r", (?![^(]*\))", found[2]))]


def relabelled(text: str, labels: Mapping[str, str]) -> str:
    """A note, or a list of names, with each name replaced by its label."""
    names = sorted((name for name in labels if name in text), key=len, reverse=True)
    if not names:
        return text
    pieces = re.split(f"{_BEFORE_A_NAME}({'|'.join(map(re.escape, names))}){_AFTER_A_NAME}", text)
    pieces[2::3] = [labels[name] for name in pieces[2::3]]
    return joined(pieces)


@dataclass(frozen=True)
class Labels:
    """The labels that were `given`, by the usual names. If a table `is_typeset`, its own rows get formal names."""

    given: dict[str, str]
    is_typeset: bool

    def corner(self, name: str) -> str:
        """A heading of the first column."""
        return self.given.get(name, "" if self.is_typeset else name)

    def row(self, name: str) -> str:
        """One of the table's own rows."""
        return self.given.get(name, _TYPESET.get(name, name[:1].upper() + name[1:]) if self.is_typeset else name)

    def variable(self, name: str) -> str:
        return self.given.get(name, self.given.get(variable_of(name), name))

    def term(self, name: str) -> str:
        """A term, an absorbed factor or a way of clustering, any of which may be crossed."""
        if name in self.given:
            return self.given[name]
        variables = name.split(":")
        return joined(list(map(self.variable, variables)), _TIMES) if any(map(self._has, variables)) else name

    def effects(self, name: str) -> str:
        label = [self.term(name), " effects"]
        found = _WITH_SLOPES.fullmatch(name)
        if found and name not in self.given and any(map(self._has, found.groups())):
            label = [self.term(found[1]), " slopes on ", self.variable(found[2])]
        return self.given.get(f"{name} effects", joined(label))

    def coefficient(self, row: CoefficientRow) -> str:
        """Its own label; or else, if any of its multiplicands has one, their product."""
        if row.name == INTERCEPT:
            return self.row(row.name)
        for name in (row.name, ":".join(each.name for each in reversed(row.multiplicands))):
            if name in self.given:
                return self.given[name]
        if not any(each.name in self.given or self._has(each.variable) for each in row.multiplicands):
            return row.name
        return joined(list(map(self._multiplicand, row.multiplicands)), _TIMES)

    def _multiplicand(self, column: Multiplicand) -> str:
        if column.name in self.given or not self._has(column.variable):
            return self.given.get(column.name, column.name)
        label = self.variable(column.variable)
        return label if column.level in ("", "TRUE") else joined([label, column.level], ": ")

    def _has(self, variable: str) -> bool:
        return variable in self.given or variable_of(variable) in self.given
