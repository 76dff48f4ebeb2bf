"""The scheduler's configuration is stored like an object, so it changes between two cycles."""

from typing import Any

import msgspec
from msgspec import Struct

from moorage.config.load import KIND as CONFIG_KIND
from moorage.config.model import Config
from moorage.store import records
from moorage.store.connection import Connection
from moorage.store.reading import read

__all__ = ["CONFIG_KEY", "CONFIG_KIND", "StoredConfig", "decode_config", "read_config"]

CONFIG_KEY = "default"


class StoredConfig(Struct, frozen=True):
    document: dict[str, Any]
    """As it was written."""
    config: Config


decode_config = msgspec.json.Decoder(StoredConfig).decode


async def read_config(connection: Connection) -> Config:
    """If none is stored, one with the default settings and no profiles."""
    found = (await read(connection, [(CONFIG_KIND, CONFIG_KEY)])).objects
    for stored in found.values():
        return decode_config(records.decode_stored(stored).manifest).config
    return Config({})
