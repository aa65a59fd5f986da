"""Starts and watches the servers on one machine."""
