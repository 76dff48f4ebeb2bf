"""Moorage, a distributed pod scheduler."""
