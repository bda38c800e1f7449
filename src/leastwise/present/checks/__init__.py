"""What each check found, in a sentence, and what to do about it."""
