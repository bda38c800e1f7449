"""Everything that a person reads: tables, printouts, explanations, plots and reports."""
