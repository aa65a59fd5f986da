"""Schedules and runs the batch layer under `upswell up`."""
