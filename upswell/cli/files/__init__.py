"""The commands that read users' files."""
