"""The formula language. It is parsed here, and nothing in it is ever evaluated as Python."""
