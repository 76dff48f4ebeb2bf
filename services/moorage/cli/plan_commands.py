"""The flags of `moorage plan`. Each question imports its work only when it is called."""

import gc
from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from moorage.cli.commands import Commands
from moorage.cli.input_options import Inputs
from moorage.cli.option_groups import OptionGroup, grouped
from moorage.cli.options import Config, Seed, Server

app = Commands(
    name="plan",
    help="Ask what a change would do to a cluster. The exit status is 0 for yes, and 3 otherwise.",
    no_args_is_help=True,
)


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    cluster: Annotated[
        list[str] | None,
        Argument(
            metavar="CLUSTER",
            help="Files, folders or a snapshot that together describe the cluster. "
            "Without any, it is read from a running Moorage.",
        ),
    ] = None
    output: Annotated[
        Literal["table", "wide", "json"],
        Option("--output", "-o", help="wide shows long lists in full."),
    ] = "table"
    config: Config = None
    seed: Seed = 0
    inputs: Inputs
    server: Server


Common = Annotated[CommonOptions, OptionGroup(CommonOptions)]
_NODES = "A label selector, or names with commas between them."
Force = Annotated[bool, Option("--force", help="Accept the loss of pods without a controller.")]
OutOfService = Annotated[
    bool,
    Option(
        "--out-of-service",
        help="Assume that dead nodes get the out-of-service taint, which frees StatefulSets' pods.",
    ),
]


@app.callback()
def _start() -> None:
    # Until the cluster is loaded, millions of objects are made, with no cycles to find among them.
    gc.disable()


@app.command()
@grouped
def fits(
    release: Annotated[
        str, Option(metavar="FILE", help="The manifests to apply; - for standard input.")
    ],
    restart: Annotated[
        bool,
        Option("--restart", help="Roll its controllers even if their templates are unchanged."),
    ] = False,
    *,
    common: Common,
) -> None:
    """Does a release fit, all through its rollout?"""
    from moorage.cli.plan_run import Question
    from moorage.planning.fits import fits

    question = Question(common)
    items = question.read_release(release)
    question.answer(lambda scenario: fits(scenario, items, restart))


@app.command()
@grouped
def drain(
    nodes: Annotated[str, Option(metavar="SELECTOR", help=_NODES)],
    at_once: Annotated[int, Option(min=1, metavar="N", help="Drain this many at a time.")] = 1,
    replace: Annotated[
        bool, Option("--replace", help="Add a node like each one first, and delete the old one.")
    ] = False,
    replace_with: Annotated[
        str | None, Option(metavar="FILE", help="As --replace, with new nodes like these.")
    ] = None,
    force: Force = False,
    *,
    common: Common,
) -> None:
    """Can these nodes be drained, and in which order?"""
    from moorage.cli.plan_run import Question
    from moorage.planning.drain import DrainOptions, drain
    from moorage.planning.nodes import select_nodes

    question = Question(common)
    types = question.read_types(replace_with) if replace_with else []
    options = DrainOptions(at_once, force, replace or bool(types), types)
    question.answer(
        lambda scenario: drain(scenario, select_nodes(scenario.nodes(), nodes), options)
    )


@app.command()
@grouped
def outage(
    nodes: Annotated[str | None, Option(metavar="SELECTOR", help=_NODES)] = None,
    each: Annotated[
        str | None,
        Option(metavar="zone|node|LABEL", help="Lose each zone, node or value of a label in turn."),
    ] = None,
    out_of_service: OutOfService = False,
    force: Force = False,
    *,
    common: Common,
) -> None:
    """Does every pod find a node if these nodes die?"""
    if not (nodes or each):
        raise BadParameter("say which nodes die, with --nodes or --each")
    from moorage.cli.plan_run import Question
    from moorage.planning.nodes import select_nodes
    from moorage.planning.outage import OutageOptions, outage

    options = OutageOptions(force, out_of_service)
    Question(common).answer(
        lambda scenario: outage(scenario, select_nodes(scenario.nodes(), nodes), each, options)
    )


@app.command()
@grouped
def grow(
    types: Annotated[
        str, Option(metavar="FILE", help="Nodes or NodePools that can be bought, with prices.")
    ],
    release: Annotated[
        str | None, Option(metavar="FILE", help="What must fit. Without it, the pods that wait.")
    ] = None,
    survive_zone: Annotated[
        bool, Option("--survive-zone", help="All must still fit after the loss of any one zone.")
    ] = False,
    out_of_service: OutOfService = False,
    force: Force = False,
    *,
    common: Common,
) -> None:
    """What is the cheapest set of new nodes with which a release fits?"""
    if (force or out_of_service) and not survive_zone:
        raise BadParameter("--force and --out-of-service go with --survive-zone")
    from moorage.cli.plan_run import Question
    from moorage.planning.grow import grow
    from moorage.planning.outage import OutageOptions

    question = Question(common)
    offered = question.read_types(types)
    items = question.read_release(release) if release else None
    survived = OutageOptions(force, out_of_service) if survive_zone else None
    question.answer(lambda scenario: grow(scenario, items, offered, survived))


@app.command()
@grouped
def shrink(
    nodes: Annotated[
        str | None, Option(metavar="SELECTOR", help=f"Consider only these. {_NODES}")
    ] = None,
    *,
    common: Common,
) -> None:
    """Which nodes can be removed together?"""
    from moorage.cli.plan_run import Question
    from moorage.planning.nodes import select_nodes
    from moorage.planning.shrink import shrink

    Question(common).answer(
        lambda scenario: shrink(scenario, select_nodes(scenario.nodes(), nodes))
    )
