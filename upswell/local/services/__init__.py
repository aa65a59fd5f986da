"""The servers that `upswell up` starts, and their ports."""
