"""Process supervision."""
