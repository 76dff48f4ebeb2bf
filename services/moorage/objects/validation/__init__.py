"""The API server's checks that span several fields. Each field's own check is in its type.

Each function takes the path of what it checks and raises InvalidField. With `dumped`, it lets
through what the API server no longer accepts but keeps in older objects.
"""
