"""Upswell finds trending hashtags. This package holds what its layers share."""
