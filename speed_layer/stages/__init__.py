"""The stages of a micro-batch."""
