"""Functions of the coefficients that answer a question: estimates, adjusted means, their differences, and slopes."""
