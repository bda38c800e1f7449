"""What every fit is and does: its parts, predictions, intervals, influence and notes."""
