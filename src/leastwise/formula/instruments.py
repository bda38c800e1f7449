"""Formulas with instruments: fixest's form, which `iv` takes, and the two of R's ivreg, which are rewritten in it."""

from __future__ import annotations

from dataclasses import dataclass

from leastwise.errors import LeastwiseError, in_syntax, printable
from leastwise.formula.syntax import split_at

_SIDES = 3  # that two tildes make
_MOST_PARTS = 3  # between bars


@dataclass(frozen=True, kw_only=True)
class IVFormula:
    """The text of each part of: response ~ exogenous | absorbed | endogenous ~ instruments. `absorbed` may be empty."""

    response: str
    exogenous: str
    absorbed: str = ""
    endogenous: str
    instruments: str

    def __str__(self) -> str:
        return f"{self.plain(self.response, self.exogenous)} | {self.endogenous} ~ {self.instruments}"

    def plain(self, response: str, *terms: str) -> str:
        """An ordinary formula of these terms, with the absorbed factors."""
        return f"{response} ~ {' + '.join(terms)}" + (f" | {self.absorbed}" if self.absorbed else "")


def _in_fixest_style(formula: str) -> IVFormula | None:
    sides = split_at(formula, "~")
    if len(sides) != _SIDES:
        return None
    response, middle, instruments = sides
    parts = split_at(middle, "|")
    if not (1 < len(parts) <= _MOST_PARTS and all(parts) and all(sides)) or len(split_at(instruments, "|")) > 1:
        return None
    exogenous, *absorbed, endogenous = parts
    return IVFormula(
        response=response,
        exogenous=exogenous,
        absorbed="".join(absorbed),
        endogenous=endogenous,
        instruments=instruments,
    )


def _in_ivreg_style(formula: str) -> IVFormula | None:
    """The model, if it has three parts, or two that share a term and each have one of their own."""
    response, *right = split_at(formula, "~")
    parts = split_at(right[0], "|") if len(right) == 1 else []
    if not (1 < len(parts) <= _MOST_PARTS and all(parts)):
        return None
    if len(parts) == _MOST_PARTS:
        return IVFormula(response=response, exogenous=parts[0], endogenous=parts[1], instruments=parts[2])
    before, after = ({"".join(term.split()): term for term in split_at(part, "+")} for part in parts)
    shared = [term for key, term in before.items() if key in after]
    endogenous = [term for key, term in before.items() if key not in after]
    instruments = [term for key, term in after.items() if key not in before]
    if not (shared and endogenous and instruments):
        return None
    return IVFormula(
        response=response,
        exogenous=" + ".join(shared),
        endogenous=" + ".join(endogenous),
        instruments=" + ".join(instruments),
    )


def _call(formula: IVFormula) -> str:
    text = repr(str(formula)) if '"' in str(formula) else f'"{formula}"'
    return printable(in_syntax(python=f"lw.iv({text}, data)", command=f"leastwise iv {text}"))


def parse_iv(formula: str) -> IVFormula:
    """Split a formula in fixest's style into its parts, which are yet to be parsed."""
    if parts := _in_fixest_style(formula):
        return parts
    if rewritten := _in_ivreg_style(formula):
        raise LeastwiseError(f"This formula is in the style of R's ivreg. Write it as: {_call(rewritten)}")
    raise LeastwiseError(
        "The formula must end in its instruments. Write it as: y ~ controls | x ~ z1 + z2, with 1 for no controls, "
        "or with fixed effects as: y ~ controls | firm + year | x ~ z1 + z2."
    )


def refuse_instruments(formula: str) -> None:
    """Raise LeastwiseError if the formula has instruments in any of the styles."""
    if "|" not in formula:
        return
    if parts := _in_fixest_style(formula):
        raise LeastwiseError(f"This formula has instruments, which need two-stage least squares: {_call(parts)}")
    if rewritten := _in_ivreg_style(formula):
        otherwise = "It may have one '|'. Join absorbed factors with +."
        if len(split_at(formula, "|")) < _MOST_PARTS:
            otherwise = f"To absorb effects instead, leave {printable(rewritten.exogenous)} out before the '|'."
        raise LeastwiseError(
            f"This formula looks like one for R's ivreg, and here a '|' absorbs effects. {otherwise} "
            f"For instruments, use: {_call(rewritten)}"
        )
