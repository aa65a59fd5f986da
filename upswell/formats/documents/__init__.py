"""JSON files to events."""
