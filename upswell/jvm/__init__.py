"""Java, the jars that run on it, and Spark sessions."""
