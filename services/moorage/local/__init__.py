"""A whole cluster on one machine, started and stopped as one."""
