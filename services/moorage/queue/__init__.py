"""The queue service: the public API, and the dispatch of batches to workers."""
