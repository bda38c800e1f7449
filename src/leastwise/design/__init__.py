"""What a model's columns are: the `Spec` that was asked for, the `Layout` that the data made of it, and their terms."""
