"""The limits on input, which docs/cli.md states."""

MAX_FILE_BYTES = 2 << 30
MAX_DEPTH = 100

# A file's YAML aliases may stand for this many times its size, and always for ALIAS_BYTES.
ALIAS_FACTOR = 100
ALIAS_BYTES = 16 << 20

# As JSON. This is what etcd allows Kubernetes.
MAX_OBJECT_BYTES = 1536 << 10
