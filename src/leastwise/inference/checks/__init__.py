"""The statistics behind `fit.check`: one pass over the rows, and the tests that rest on it."""
