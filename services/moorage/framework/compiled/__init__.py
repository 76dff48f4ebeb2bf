"""The compiled pass, in which one call runs most built-in filters and scores for a pod."""
