"""`moorage simulate`: plays steps against a private cluster."""
