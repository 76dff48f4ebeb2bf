"""The coordinator: merges shortlists, commits placements, parks and wakes pods."""
