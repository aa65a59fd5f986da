"""The year in review as a page and as a table."""
