"""The connector that reads posts from a topic of the user's own."""
