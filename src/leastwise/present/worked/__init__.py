"""A fit set out step by step, with the user's own numbers."""
