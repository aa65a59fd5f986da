"""The values of single fields as people and tools write them: dates, lists of tags, text and languages."""
