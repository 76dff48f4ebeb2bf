"""Nodes and their pods as columns, and the counts that plugins keep over them."""
