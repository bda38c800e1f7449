"""What all fits share: their parts, predictions, intervals, influence measures and notes."""
