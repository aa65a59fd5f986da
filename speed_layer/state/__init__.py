"""The shards' state, and its checkpoints."""
