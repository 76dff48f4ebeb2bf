"""Extension points, and the two halves of a cycle: shortlist and merge."""
