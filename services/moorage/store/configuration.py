"""The scheduler's configuration is stored like an object, so it changes between two cycles."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from moorage.config.document import KIND
from moorage.config.model import Config
from moorage.store import records
from moorage.store.connection import Connection
from moorage.store.reading import Reading, read

CONFIG_KIND = KIND
CONFIG_KEY = "default"
CONFIG_REFERENCE = CONFIG_KIND, CONFIG_KEY


class StoredConfig(Struct, frozen=True):
    document: dict[str, Any]
    """As it was written."""
    config: Config


decode_config = msgspec.json.Decoder(StoredConfig).decode


async def read_config(connection: Connection) -> Config:
    return config_in(await read(connection, [CONFIG_REFERENCE]))


def config_in(reading: Reading) -> Config:
    """If none is stored, one with the default settings and no profiles."""
    return _config_of(reading.objects.get(CONFIG_REFERENCE))


@lru_cache(maxsize=1)
def _config_of(stored: bytes | None) -> Config:
    return decode_config(records.decode_stored(stored).manifest).config if stored else Config({})
