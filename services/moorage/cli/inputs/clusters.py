"""Reads the description of a whole cluster, for the commands that use the in-process driver."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain

import msgspec

from moorage.cli.inputs.checks import Checked, blame, check_manifests
from moorage.cli.inputs.manifests import ManifestSet, read_configuration, read_manifests
from moorage.cli.inputs.profiles import implied_configuration
from moorage.cli.inputs.templates import stalled_controllers
from moorage.config.load import load_config
from moorage.coordinator.observer import Observer
from moorage.local.in_process import InProcessCluster
from moorage.local.loading import load
from moorage.objects.errors import InvalidInput
from moorage.objects.references import missing_references
from moorage.plugins.registry import catalog
from moorage.store.configuration import CONFIG_KIND, StoredConfig
from moorage.store.intake import Item


@dataclass
class ClusterInput:
    objects: list[Checked]
    """In the order in which they are applied."""
    skipped: Counter[str]
    warnings: list[str]

    def imply_profiles(self, to_come: Iterable[Checked] = ()) -> None:
        """`to_come` is what will be applied later, and may need a profile too."""
        if implied := implied_configuration([*self.objects, *to_come]):
            self.objects[:0] = check_manifests(implied)

    async def load(
        self,
        seed: int = 0,
        observer: Observer | None = None,
        on_stored: Callable[[int], None] = lambda _: None,
    ) -> InProcessCluster:
        """As `local.loading.load`, with errors that name the file."""
        items = items_of(self.objects, self.warnings)
        try:
            return await load(items, seed=seed, observer=observer, on_stored=on_stored)
        except InvalidInput as error:
            raise blame(error, self.objects) from None


def read_cluster(paths: Iterable[str], config: str | None = None) -> ClusterInput:
    """Reads files, folders or a snapshot, which together describe one cluster."""
    return cluster_of(read_manifests(paths), config)


def cluster_of(contents: ManifestSet, config: str | None = None) -> ClusterInput:
    """`config` names a KubeSchedulerConfiguration, which replaces any among the contents."""
    if config:
        others = (each for each in contents.manifests if each.kind.name != CONFIG_KIND)
        contents.manifests = chain(read_configuration(config).manifests, others)
    objects = check_manifests(contents)
    decoded = [each.decoded for each in objects if each.decoded]
    warnings = contents.warnings + missing_references(decoded)
    warnings += [each.warning for each in stalled_controllers(objects, decoded)]
    return ClusterInput(objects, contents.skipped, warnings)


def items_of(objects: Iterable[Checked], warnings: list[str]) -> list[Item]:
    """What the in-process driver applies for these objects."""
    return [each.decoded or _configuration(each, warnings) for each in objects]


def _configuration(given: Checked, warnings: list[str]) -> StoredConfig:
    document = msgspec.json.decode(given.text)
    try:
        config = load_config(document, catalog())
    except InvalidInput as error:
        raise blame(error, [given]) from None
    warnings += [f"{CONFIG_KIND}: {setting} has no effect here" for setting in config.ignored]
    return StoredConfig(document, config)
