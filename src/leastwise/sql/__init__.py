"""A fitted model as a SQL query, built as sqlglot's expression trees.

`syntax` assembles a statement, and `functions` has what differs by dialect. `levels` matches levels, `expressions`
translates a formula's expressions, `terms` sums the terms, and `query` gives the whole.
"""

from leastwise.errors import missing_extra

try:
    import sqlglot  # noqa: F401
except ImportError as error:
    raise missing_extra("sql", error) from None
