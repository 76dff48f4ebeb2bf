"""Generates docs/reference/ from the code. Run as a module, it writes the pages."""

import ast
import asyncio
import inspect
import os
import re
import textwrap
from collections import defaultdict
from itertools import pairwise
from typing import get_args
from unittest.mock import patch

import msgspec
import typer

from moorage import client
from moorage.bridge.metrics import BridgeMetrics
from moorage.cli.main import app
from moorage.cluster.changes import Event
from moorage.config.describe import describe
from moorage.config.document import ConfigDocument, SamplingFields
from moorage.config.load import default_config
from moorage.config.model import MIN_FEASIBLE_NODES, Point
from moorage.config.plugin_sets import DEFAULT_WEIGHTS
from moorage.local.private_redis import find_program
from moorage.plugins.registry import BUILT_IN, catalog
from tests.support.cluster import running_cluster
from tests.support.programs import ROOT
from tests.support.redis import redis_url

FOLDER = ROOT / "docs/reference"
_NOTICE = "<!-- `make reference` generates this page from the code. -->"


def _page(title, *parts):
    return "\n\n".join([_NOTICE, f"# {title}", *filter(None, parts)]) + "\n"


def _table(header, rows):
    lines = [f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in rows]
    head = [f"| {' | '.join(header)} |", "|---" * len(header) + "|"]
    return "\n".join(head + lines) if lines else ""


def _code(*words):
    return ", ".join(f"`{word}`" for word in words if word)


def commands_page():
    parts = []
    for path, command in all_commands("moorage", typer.main.get_command(app)):
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        flags = [each for each in command.params if each not in arguments and not each.hidden]
        context = typer.Context(command)
        usage = " ".join([path, *command.collect_usage_pieces(context)])
        parts += [f"## {path}", inspect.cleandoc(command.help), f"    {usage}"]
        parts += [f"`{each.metavar}`: {each.help}" for each in arguments]
        rows = [_flag(flag, context) for flag in flags]
        parts.append(_table(["Flag", "Meaning", "Default", "Variable"], rows))
    about = "[The command line](../cli.md) has the exit statuses, and the output for programs."
    return _page("Commands", about, *parts)


def all_commands(path, command):
    if not hasattr(command, "commands"):
        yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from all_commands(f"{path} {name}", inner)


def _flag(flag, context):
    written, _ = flag.get_help_record(context)
    default = "" if flag.default in (None, "") or flag.default is False else _code(flag.default)
    written = re.sub(r"<(.*)>", lambda choices: choices[1].replace("|", "/"), written)
    return _code(written), flag.help, "required" if flag.required else default, _code(flag.envvar)


def settings_page():
    general, profile = describe(default_config(catalog()), catalog())
    defaults = {row.setting: row.value for row in general.rows + profile.rows}
    defaults["minFeasibleNodesToFind"] = str(MIN_FEASIBLE_NODES)
    tables = [
        _table(
            ["Setting", "Default", "Meaning"],
            [(_code(name), defaults.get(name, ""), text) for name, text in _documented(fields)],
        )
        for fields in (ConfigDocument, SamplingFields)
    ]
    return _page(
        "Settings",
        "These are fields of a `KubeSchedulerConfiguration`, which [Profiles](../profiles.md) "
        "describes. Seconds may be fractions, down to 0.001.",
        "## At the top level",
        tables[0],
        "## At the top level, or in a profile",
        tables[1],
        "## Plugins",
        _table(
            ["Plugin", "On by default", "Weight", "Extension points", "Arguments"],
            [_plugin(name, plugin) for name, plugin in BUILT_IN.items()],
        ),
        "`moorage config check FILE` prints the value of each argument, defaults included.",
        "## What wakes a pod",
        "A [parked pod](../queues.md) waits for the events of the plugins that rejected it.",
        _table(
            ["Rejected by", "Events"],
            [
                (name, _code(*(event for event in Event if event in plugin.wakes_on)))
                for name, plugin in BUILT_IN.items()
                if any(
                    map(plugin.overrides, ("pre_enqueue", "pre_filter", "filter", "post_filter"))
                )
            ],
        ),
    )


def _documented(struct):
    """The struct's own fields that have a docstring, by their names in a document."""
    names = {field.name: field.encode_name for field in msgspec.structs.fields(struct)}
    return [(names[field], text) for field, text in _field_docstrings(struct)]


def _field_docstrings(struct):
    for field, below in pairwise(ast.parse(inspect.getsource(struct)).body[0].body):
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
            yield field.target.id, below.value.value


def _plugin(name, plugin):
    points = [point for point in Point if point in plugin.points()]
    return (
        name,
        "yes" if name in DEFAULT_WEIGHTS else "no",
        str(DEFAULT_WEIGHTS.get(name, 1)) if Point.SCORE in points else "",
        ", ".join(points),
        _code(*(field.encode_name for field in msgspec.structs.fields(plugin.Args))),
    )


async def metrics_page(redis):
    found, services = {}, defaultdict(list)
    # Some metrics exist only with an exporter. No cycle runs, so this one prints nothing.
    with patch.dict(os.environ, OTEL_TRACES_EXPORTER="console"):
        async with running_cluster(redis, workers=1) as cluster:
            roles = ("coordinator", "queue", "worker")
            registries = {role: cluster.services(role)[0].host.metrics for role in roles}
            for role, registry in {**registries, "bridge": BridgeMetrics().registry}.items():
                # A leader's gauges are computed on the event loop, which must be free for that.
                for name, *facts in await asyncio.to_thread(list, _families(registry)):
                    found[name] = facts
                    services[name].append(role)
    parts = []
    titles = {"scheduler_": "kube-scheduler's", "kueue_": "Kueue's", "moorage_": "Moorage's own"}
    for prefix, title in titles.items():
        names = sorted(name for name in found if name.startswith(prefix))
        rows = [(_code(name), *found[name], ", ".join(services[name])) for name in names]
        parts += [f"## {title}", _table(["Metric", "Type", "Labels", "Meaning", "From"], rows)]
    about = (
        "[Traces and metrics](../observability.md#metrics) says how they differ from upstream's."
    )
    return _page("Metrics", about, *parts)


def _families(registry):
    # prometheus_client has no public way to ask for the labels of a metric that has no series yet.
    for collector in list(registry._collector_to_names):
        for family in collector.collect():
            labels = getattr(collector, "_labelnames", getattr(family, "_labelnames", ()))
            name = family.name + "_total" * (family.type == "counter")
            yield name, family.type, _code(*labels), family.documentation


def python_page():
    values, errors = [], []
    for name in client.__all__:
        kind = getattr(client, name)
        if inspect.isclass(kind) and issubclass(kind, Exception):
            errors.append((_code(name), kind.__doc__))
        elif hasattr(kind, "__match_args__"):
            notes = [f"`{field}`: {text}" for field, text in _field_docstrings(kind)]
            about = " ".join(filter(None, [kind.__dict__.get("__doc__"), *notes]))
            values.append((_code(name), _code(*kind.__match_args__), about))
    methods = [each for name, each in vars(client.Client).items() if not name.startswith("_")]
    return _page(
        "The Python client",
        "These are the names in `moorage.client`. [The API](../api.md) has examples.",
        "## Calls",
        "`AsyncClient` has the same methods as `Client`.",
        *(
            part
            for each in (client.read_manifests, client.Client, *methods)
            for part in _call(each)
        ),
        "## Values",
        f"A `PodState` is one of {_code(*(each.__name__ for each in get_args(client.PodState)))}.",
        _table(["Class", "Fields", "Meaning"], values),
        "## Errors",
        "All are subclasses of `ClientError`.",
        _table(["Error", "Meaning"], errors),
    )


def _call(function):
    """Its name, its signature as the source has it but without modules, and its docstring."""
    written = function.__init__ if inspect.isclass(function) else function
    tree = ast.parse(textwrap.dedent(inspect.getsource(written))).body[0]
    returns = "" if inspect.isclass(function) else f" -> {ast.unparse(tree.returns)}"
    signature = f"{function.__name__}({ast.unparse(tree.args)}){returns}"
    signature = re.sub(r"\bself(, )?|\b(values|quota)\.", "", signature)
    signature = re.sub(r"DEFAULT_\w+", lambda name: repr(written.__globals__[name[0]]), signature)
    return f"### {function.__qualname__}", f"    {signature}", inspect.getdoc(function)


async def pages(redis):
    return {
        FOLDER / "commands.md": commands_page(),
        FOLDER / "settings.md": settings_page(),
        FOLDER / "metrics.md": await metrics_page(redis),
        FOLDER / "python.md": python_page(),
    }


if __name__ == "__main__":
    with redis_url(standin=not find_program()) as url:
        for path, text in asyncio.run(pages(url)).items():
            path.write_text(text, "utf-8")
