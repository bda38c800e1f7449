"""What results share for being printed and exported."""

from __future__ import annotations

from abc import ABC, abstractmethod


class Exportable(ABC):
    """Exports in full, with users' text escaped."""

    @abstractmethod
    def render(self, style: str) -> str:
        """As "text", "markdown", "latex" or "html"."""

    def to_markdown(self) -> str:
        """Markdown, with any equations between $$ signs."""
        return self.render("markdown")

    def to_latex(self) -> str:
        """LaTeX, without a preamble. Only matrices need a package, amsmath."""
        return self.render("latex")

    def to_html(self) -> str:
        """An HTML fragment."""
        return self.render("html")


class Printable(Exportable):
    """Prints as text, and shows as Markdown in a notebook."""

    def __repr__(self) -> str:
        return self.render("text")

    def _repr_markdown_(self) -> str:
        return self.to_markdown()
