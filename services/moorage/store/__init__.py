"""Redis: the objects, the queues and the change log."""
