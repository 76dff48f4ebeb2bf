"""The scheduler's configuration is stored like an object, so it changes between two cycles."""

from typing import Any

import msgspec
from msgspec import Struct

from moorage.config.load import KIND as CONFIG_KIND
from moorage.config.model import Config

__all__ = ["CONFIG_KEY", "CONFIG_KIND", "StoredConfig", "decode_config"]

CONFIG_KEY = "default"


class StoredConfig(Struct, frozen=True):
    document: dict[str, Any]
    """As it was written."""
    config: Config


decode_config = msgspec.json.Decoder(StoredConfig).decode
