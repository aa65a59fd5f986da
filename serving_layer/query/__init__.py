"""Views to answers."""
