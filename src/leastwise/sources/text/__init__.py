"""Readers of delimited text and workbooks, whose columns get their types by inference from the cells."""
