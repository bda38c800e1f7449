"""What printing a simulation shows."""

from __future__ import annotations

from leastwise.access import parts_of
from leastwise.render.document import Document
from leastwise.render.markup import number
from leastwise.simulation.result import Simulation


def document(simulation: Simulation) -> Document:
    asked = parts_of(simulation)
    opening = f"{len(simulation.coefs):,} samples of {len(simulation.X):,} rows, fitted by {asked.method}."
    closing = (
        f"Fitted values: squared bias {number(simulation.bias2)}, variance {number(simulation.variance)}; "
        f"the noise adds {number(asked.sigma**2)}. "
        f"The {100 * asked.level:g}% prediction intervals held {simulation.coverage:.1%} of new responses."
    )
    return Document((opening, simulation.table, closing))
