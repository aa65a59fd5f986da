"""The recent hours, by incremental view maintenance: each version is the last one plus what changed."""
