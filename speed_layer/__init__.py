"""Kafka to live views."""
