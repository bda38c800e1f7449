"""The formula language: its syntax, and its arithmetic on a batch of rows. None of it is ever run as Python."""
