"""Kafka, Delta and Cassandra."""
