"""Where rows come from. Every source yields batches of typed columns."""
