"""Suspends and resumes jobs, with their flavors in their pod templates, as Kueue does."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from moorage.bridge.cache import CachedObject, InformerCache
from moorage.bridge.errors import BindingAborted
from moorage.bridge.reader import Manifest, Reader
from moorage.bridge.resources import Resource
from moorage.bridge.writer import Writer
from moorage.objects.decode import decode
from moorage.objects.errors import InvalidInput
from moorage.objects.jobs import JOB_KINDS, Part, Path, parts_of, pod_set_of
from moorage.objects.kinds import KINDS
from moorage.objects.meta import Object
from moorage.objects.pod import PodSpec
from moorage.objects.suspension import (
    PROGRESS_ANNOTATION,
    Additions,
    Progress,
    Stage,
    is_paused,
    is_suspended,
    progress_of,
)

_PATCH_MANAGER = "moorage.io/scheduler"


class Goal(NamedTuple):
    """The stage that a job is to be brought to, and what its templates are to have by then."""

    stage: Stage
    """An empty one gives the job back: it is resumed, and loses the annotation."""
    additions: Mapping[str, Additions] | None = None
    """By pod set; the others keep what they have. None takes out all that was added."""
    only_from: tuple[Stage, ...] | None = None
    """If it has meanwhile reached another stage, it is left alone."""
    is_eviction: bool = False
    restarts: bool = False
    """Whether it must be suspended first if it is not, so that its deadline starts again."""


class Suspender:
    def __init__(self, cache: InformerCache, reader: Reader, writer: Writer) -> None:
        self._cache, self._reader, self._writer = cache, reader, writer

    async def advance(self, entry: CachedObject, goal: Goal, has_pods: bool) -> bool:
        """Brings a job to the goal, or returns False while its pods have yet to be deleted.

        Each write is made to the job as it was just read, so a user's change is never undone.
        Raises ClusterError, or BindingAborted if the job is gone or its user has suspended it.
        """
        path = Resource(entry.kind, KINDS[entry.kind].api_version).path(entry.trimmed.key)
        while True:
            manifest = await self._reader.find(path)
            if manifest is None or manifest["metadata"]["uid"] != entry.trimmed.uid:
                raise BindingAborted(f"{entry.kind} {entry.trimmed.key} was deleted")
            try:
                job = decode(manifest, lambda _: None)
            except InvalidInput as error:
                raise BindingAborted(str(error)) from None
            before = msgspec.json.encode(manifest)
            step = _Step(manifest, job, parts_of(job, self._cache.load))
            subresource = step.toward(goal, has_pods)
            if subresource is None:
                return False
            if msgspec.json.encode(manifest) == before:
                return True
            if await self._writer.update(path + subresource, manifest) and step.is_last:
                return True


class _Step:
    """Changes a manifest by as much as one write may."""

    def __init__(self, manifest: Manifest, job: Object, parts: list[Part]) -> None:
        self._manifest, self._job, self._progress = manifest, job, progress_of(job)
        self._parts = {pod_set_of(part.name): part for part in parts if part.path}
        self.is_last = False

    def toward(self, goal: Goal, has_pods: bool) -> str | None:
        """Returns the subresource to write it to, or None to wait."""
        job, progress = self._job, self._progress
        if goal.only_from is not None and progress.stage not in goal.only_from:
            return ""
        if is_paused(job) != (goal.stage == "Paused"):
            if goal.stage == "Admitted" and goal.only_from is None:
                raise BindingAborted(f"{job.subject} has been suspended by its user")
            return ""
        added = self._added(goal)
        is_same, should_suspend = added == progress.added, goal.stage in ("Waiting", "Paused")
        is_restart = goal.restarts and progress.stage != goal.stage
        if goal.is_eviction or (
            not is_suspended(job) and (should_suspend or is_restart or not is_same)
        ):
            # A template can be changed only while its job is suspended.
            evictions = progress.evictions + (goal.is_eviction and progress.stage != "Waiting")
            self._write(replace(progress, stage="Waiting", evictions=evictions), suspend=True)
            self.is_last = goal.is_eviction
            return ""
        if has_pods and is_suspended(job) and not (is_same and should_suspend):
            if progress.stage == goal.stage or not should_suspend:
                return None
            added = progress.added
        elif not is_same and job.kind == "Job" and self._manifest["status"].pop("startTime", None):
            return "/status"
        elif not is_same:
            self._write_templates(added)
        if goal.stage != progress.stage:
            progress = replace(progress, resumed=time.time() * (goal.stage == "Provisioning"))
        self._write(replace(progress, stage=goal.stage, added=added), suspend=should_suspend)
        self.is_last = True
        return ""

    def _added(self, goal: Goal) -> dict[str, Additions]:
        added = dict(self._progress.added)
        for name in self._parts if goal.additions is None else self._parts.keys() & goal.additions:
            added.pop(name, None)
            if goal.additions and (
                lacking := goal.additions[name].lacking_in(self._original(name))
            ):
                added[name] = lacking
        return added

    def _original(self, pod_set: str) -> PodSpec:
        added = self._progress.added.get(pod_set, Additions())
        return added.taken_from(self._parts[pod_set].template.spec)

    def _write_templates(self, added: Mapping[str, Additions]) -> None:
        specs = {}
        for name in self._parts:
            spec = added.get(name, Additions()).added_to(self._original(name))
            tolerations = msgspec.to_builtins(spec.tolerations)
            specs[name] = {"nodeSelector": spec.node_selector, "tolerations": tolerations}
        if self._job.kind == "TrainJob":
            self._write_runtime_patch({name: specs[name] for name in specs.keys() & added})
            return
        for name, fields in specs.items():
            given = self._at((*self._parts[name].path, "spec"))
            for field, value in fields.items():
                given.pop(field, None)
                given |= {field: value} if value else {}

    def _write_runtime_patch(self, specs: Mapping[str, Manifest]) -> None:
        """Writes the flavors as a patch of the runtime, since a TrainJob has no templates."""
        jobs = [
            {"name": name, "template": {"spec": {"template": {"spec": spec}}}}
            for name, spec in sorted(specs.items())
        ]
        runtime = {"template": {"spec": {"replicatedJobs": jobs}}}
        own = {"manager": _PATCH_MANAGER, "trainingRuntimeSpec": runtime}
        given = self._manifest["spec"].get("runtimePatches", ())
        others = [each for each in given if each["manager"] != _PATCH_MANAGER]
        self._manifest["spec"]["runtimePatches"] = [*others, own] if jobs else others

    def _write(self, progress: Progress, suspend: bool) -> None:
        *path, field = JOB_KINDS[self._job.kind].suspend
        if suspend != is_suspended(self._job):
            self._at(tuple(path))[field] = suspend
        annotations = self._at(("metadata", "annotations"))
        progress = replace(progress, uid=self._job.metadata.uid)
        annotations[PROGRESS_ANNOTATION] = msgspec.json.encode(progress, order="sorted").decode()
        if not progress.stage:
            del annotations[PROGRESS_ANNOTATION]

    def _at(self, path: Path) -> Any:
        found: Any = self._manifest
        for step in path:
            found = found[step] if isinstance(step, int) else found.setdefault(step, {})
        return found
