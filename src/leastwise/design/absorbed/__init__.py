"""The factors after a formula's |, whose effects are taken out of every column instead of becoming columns."""
