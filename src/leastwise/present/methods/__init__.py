"""How each estimator describes itself: a subclass of `present.description.Description` for each."""
