"""The plots. Their public home is `leastwise.plots`."""
