"""Declarative field mapping from other people's JSON records to events, for files and topics alike."""
