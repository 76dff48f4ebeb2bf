"""What the store raises."""


class StoreError(Exception):
    """Redis did not do what was asked. After a write, it is not known whether it happened."""


class StoreFull(StoreError):
    """Redis is out of memory, and nothing was written."""


class UnusableStore(StoreError):
    """Trying again will not help."""


class LostLease(StoreError):
    """Another coordinator leads or a new epoch has begun, and nothing was written."""


class LogGap(StoreError):
    """The log no longer leads on from a reader's revision, so the reader must load afresh."""
