"""Pods that are placed together, or only once they have quota, ahead of the active queue."""
