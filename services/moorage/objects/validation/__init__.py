"""The API server's checks that span several fields. Each field's own check is in its type.

Each function takes the path of what it checks and raises InvalidField. With `lenient`, it checks
only what scheduling relies on and no API server lets through.
"""
