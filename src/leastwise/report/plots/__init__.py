"""The plots behind `leastwise.plots`."""
