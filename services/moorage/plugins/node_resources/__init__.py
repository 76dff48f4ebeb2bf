"""The plugins that compare what pods request with what nodes offer."""
