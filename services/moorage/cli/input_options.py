"""The flags that say how files of manifests are read, for every command that plays them."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Option

from moorage.cli.option_groups import OptionGroup
from moorage.cli.options import FileNamespace


@dataclass(frozen=True)
class InputOptions:
    namespace: FileNamespace = None
    recursive: Annotated[
        bool, Option("--recursive", "-R", help="Read the subfolders of a folder too.")
    ] = False
    autoscale: Annotated[
        Literal["min", "max"],
        Option(help="max scales each HorizontalPodAutoscaler's target to its maxReplicas."),
    ] = "min"
    cron_jobs: Annotated[
        bool, Option("--cron-jobs", help="Start one run of each CronJob, all at once.")
    ] = False
    ignore_kind: Annotated[
        list[str] | None,
        Option(metavar="KIND", help="Assume that this unknown kind makes no pods. Repeatable."),
    ] = None

    def ignores(self, kind: str, group: str) -> bool:
        """A kind is named as `Prometheus` or `prometheus.monitoring.coreos.com`, or in a list."""
        named = {
            word.strip() for each in self.ignore_kind or () for word in each.lower().split(",")
        }
        return not named.isdisjoint([kind.lower(), f"{kind}.{group}".lower()])


DEFAULT_INPUT = InputOptions()
Inputs = Annotated[InputOptions, OptionGroup(InputOptions)]
