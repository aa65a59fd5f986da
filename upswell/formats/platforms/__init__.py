"""The records of social platforms and their scrapers, each declared as a field mapping."""
