"""Baselines, trend scores, ranking and spam holds."""
