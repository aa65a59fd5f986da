"""The fault drill: `python -m benchmarks.drill`."""
