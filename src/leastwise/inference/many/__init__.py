"""The statistics of many fits, as arrays, and each of those fits when it is asked for."""
