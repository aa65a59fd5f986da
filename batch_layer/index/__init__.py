"""Point look-ups into the history: posts by id, and uses by author and day."""
