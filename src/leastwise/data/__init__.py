"""From what the user has to blocks of numbers: sources, formulas and the design."""
