"""Users' files to events."""
