"""What a person reads of a fit: its printout, HTML report, plots, worked solution and comparisons."""
