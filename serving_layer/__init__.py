"""The merge, the API and the dashboard."""
