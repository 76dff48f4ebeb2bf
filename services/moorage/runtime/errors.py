class StartupError(Exception):
    """A service cannot run as it was set up. The text says why, for the operator."""
