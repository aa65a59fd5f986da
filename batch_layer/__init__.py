"""Delta to exact counts, baselines and the year in review."""
