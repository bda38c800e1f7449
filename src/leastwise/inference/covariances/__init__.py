"""A class for each covariance. A new sandwich is a subclass of `kinds.Meat`, listed in `kinds.MEATS`."""
