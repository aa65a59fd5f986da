"""Mergeable sketches of tag counts and authors, in bounded memory and with bounds on their error.

The kernels need Numba, so only the speed layer imports this package.
"""
