"""Reads the clusters and the trace of `moorage replay`, plays each run, and prints the results."""

import asyncio
import gc
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from moorage.cli.inputs.checks import Checked, blame
from moorage.cli.inputs.clusters import items_of, read_cluster
from moorage.cli.inputs.job_tables import is_table, read_requests
from moorage.cli.inputs.job_traces import Trace, read_trace
from moorage.cli.simulation.progress import progress_bar
from moorage.cli.terminal import (
    Styled,
    Text,
    note,
    print_json,
    print_remarks,
    print_warnings,
    table,
    warn,
)
from moorage.objects.errors import InvalidInput, nearest, quoted
from moorage.objects.kueue import ClusterQueue
from moorage.objects.pod import Pod
from moorage.objects.run_times import BACKFILL_ANNOTATION, backfill_in
from moorage.replay.page import page
from moorage.replay.player import Player
from moorage.replay.summary import Summary, summarise
from moorage.replay.tables import tables
from moorage.replay.trace import JobResult, RunResult
from moorage.store.intake import Item
from moorage.wording import count


class Replay(NamedTuple):
    cluster: list[str]
    jobs: str
    config: str | None
    policies: list[str]
    name: str
    variants: dict[str, list[str]]
    """By name, the paths whose objects are laid over the cluster."""
    queue: str | None
    requests: dict[str, str]
    seed: int


def run_replay(asked: Replay, html: Path | None, output: str) -> None:
    if html and not html.absolute().parent.is_dir():
        raise InvalidInput(f"--html: the folder {html.parent} does not exist")
    clusters = _clusters(asked)
    everything = [each for objects in clusters.values() for each in objects]
    _check_queue(asked, everything)
    with progress_bar(lambda: (f"Reading {asked.jobs}", 0, 0)):
        trace = read_trace(asked.jobs, everything, asked.queue, read_requests(asked.requests))
    runs = list(_runs(clusters, asked.policies, trace))
    print_warnings(trace.warnings)
    # The trace lives to the end, so the collector need not look at it again and again.
    gc.freeze()
    results = []
    for name, items in runs:
        player = Player(name, trace.jobs)
        with progress_bar(player.progress):
            try:
                results.append(asyncio.run(player.play(items, asked.seed)))
            except InvalidInput as error:
                raise blame(error, everything) from None
    summaries, names = summarise(results), [each.name for each in results]
    if output == "json":
        described = [_described(*each) for each in zip(results, summaries, strict=True)]
        print_json(described[0] | ({"runs": described} if described[1:] else {}))
    else:
        _print_tables(names, summaries)
    for result in results:
        _warn_of_waiting(result, is_named=len(results) > 1)
    if html:
        html.write_text(page(Path(asked.jobs).name, names, summaries), "utf-8")
        note(f"Wrote {html}")


def _check_queue(asked: Replay, cluster: Sequence[Checked]) -> None:
    queues = {each.identity[2] for each in cluster if each.identity[0] == "LocalQueue"}
    if asked.queue and not is_table(asked.jobs):
        raise InvalidInput("--queue: is for .csv and .swf files; manifests name their own queues")
    if asked.queue and asked.queue not in queues:
        advice = nearest(asked.queue, queues)
        raise InvalidInput(f"--queue: there is no LocalQueue {quoted(asked.queue)}{advice}")


def _clusters(asked: Replay) -> dict[str, list[Checked]]:
    """By name. A cluster whose nodes are all in its variants is not run by itself."""
    if asked.name in asked.variants:
        raise InvalidInput(f'--compare: "{asked.name}" is the name of the cluster as it is given')
    base = read_cluster(asked.cluster, asked.config)
    clusters = {asked.name: base.objects}
    for name, paths in asked.variants.items():
        variant = read_cluster(paths)
        laid_over = {each.identity: each for each in base.objects + variant.objects}
        clusters[name] = list(laid_over.values())
        base.skipped.update(variant.skipped)
    print_remarks(base.skipped, base.warnings)
    for name, objects in list(clusters.items()):
        if not any(each.identity[0] == "Node" for each in objects):
            if name != asked.name or not asked.variants:
                raise InvalidInput(f"{', '.join(asked.variants.get(name, asked.cluster))}: no Node")
            del clusters[name]
    return clusters


def _runs(
    clusters: dict[str, list[Checked]], policies: Sequence[str], trace: Trace
) -> Iterator[tuple[str, list[Item]]]:
    replayed = {(job.obj.kind, job.obj.key) for job in trace.jobs}
    for name, objects in clusters.items():
        kept = [each for each in objects if not _is_of(each, replayed)]
        pods = (each.decoded for each in kept if isinstance(each.decoded, Pod))
        if staying := sum(pod.owner.startswith("Job/") and not pod.finished for pod in pods):
            trace.warnings.append(f"{count(staying, 'pod')} of the cluster's Jobs never end here")
        items = items_of(kept + trace.others, trace.warnings)
        if policies and not any(isinstance(each, ClusterQueue) for each in items):
            raise InvalidInput("--backfill: the cluster has no ClusterQueue")
        for policy in dict.fromkeys(policies):
            title = f"{name} {policy}" if len(clusters) > 1 else policy
            yield title, [_with_policy(each, policy) for each in items]
        if not policies:
            yield name, items


def _is_of(given: Checked, jobs: set[tuple[str, str]]) -> bool:
    """Whether an object of a cluster's dump is one of the jobs, or belongs to one."""
    if (obj := given.decoded) is None:
        return False
    owners = ((o.kind, f"{obj.metadata.namespace}/{o.name}") for o in obj.metadata.owner_references)
    return not jobs.isdisjoint([(obj.kind, obj.key), *owners])


def _with_policy(item: Item, policy: str) -> Item:
    if not isinstance(item, ClusterQueue):
        return item
    annotations = item.metadata.annotations | {BACKFILL_ANNOTATION: policy}
    try:
        backfill_in(annotations)
    except InvalidInput as error:
        raise InvalidInput(f"--backfill: {error}") from None
    return replace(item, metadata=replace(item.metadata, annotations=annotations))


def _described(result: RunResult, summary: Summary) -> dict[str, object]:
    origin = result.jobs[0].job.submitted

    def job(each: JobResult) -> dict[str, object]:
        meta = each.job.obj.metadata
        return {
            "namespace": meta.namespace,
            "name": meta.name,
            "submitted": each.job.submitted - origin,
            "started": None if each.started is None else each.started - origin,
            "finished": None if each.finished is None else each.finished - origin,
            "outcome": each.outcome,
            "queue": each.queue or None,
            "preemptions": each.preemptions,
            "message": each.message or None,
        }

    return {"name": result.name, "summary": summary, "jobs": list(map(job, result.jobs))}


def _print_tables(names: Sequence[str], summaries: Sequence[Summary]) -> None:
    rows: list[list[Text]] = []
    for each in filter(lambda each: each.rows, tables(summaries)):
        rows += [[""] * (len(names) + 1)] * bool(rows)
        rows.append([Styled(text, "strong") for text in (each.title, *names)])
        rows += [[f"  {label}", *cells] for label, *cells in each.rows]
    table([], rows, right=range(1, len(names) + 1))


def _warn_of_waiting(result: RunResult, is_named: bool) -> None:
    """Warns of jobs that wait at the end, since the figures for waits leave them out."""
    if waiting := [job for job in result.jobs if job.outcome in ("NeverStarted", "Unfinished")]:
        run, first = f"{result.name}: " if is_named else "", waiting[0]
        subject = first.job.obj.subject
        reason = f": {first.message.removeprefix(f'{subject}: ')}" if first.message else ""
        jobs = count(len(waiting), "job")
        warn(f"{run}{jobs} still waited at the end, first {subject}{reason}")
