"""The limits on one file, which docs/input.md states."""

MAX_FILE_BYTES = 8 << 30

# A file's YAML aliases may stand for this many times its size, and always for ALIAS_BYTES.
ALIAS_FACTOR = 100
ALIAS_BYTES = 16 << 20
