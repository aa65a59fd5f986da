"""What the API keeps in memory, so that most requests read nothing."""
