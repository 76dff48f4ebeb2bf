"""Failures that a command reports in one line."""


class CommandFailed(Exception):
    """The input was good, but the command could not do its job."""
