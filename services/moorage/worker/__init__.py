"""The worker: filters and scores one shard of the nodes."""
