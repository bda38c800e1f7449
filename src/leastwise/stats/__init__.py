"""Inference, tuning and diagnostics. Nothing here reads files or prints."""
