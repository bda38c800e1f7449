"""`python -m leastwise`."""

from leastwise.cli.main import run

run()
