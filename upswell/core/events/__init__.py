"""Messages to validated posts and their uses of tags."""
