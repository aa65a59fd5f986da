"""Upswell from its wheel on a cluster of processes, compared with Upswell on one machine."""
