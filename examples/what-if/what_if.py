"""Answers three questions about a cluster from its dump, each with one `moorage simulate`."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"


def fits(options: argparse.Namespace, _: Path) -> None:
    result = simulate(options.dump, options.release)
    print(f"The release adds {result['steps'][1]['pods']} pods.")
    report(result)


def lose_zone(options: argparse.Namespace, folder: Path) -> None:
    lost = [
        n
        for n in nodes_in(options.dump)
        if n["metadata"].get("labels", {}).get(ZONE) == options.zone
    ]
    if not lost:
        sys.exit(f"{options.dump} has no node in the zone {options.zone}")
    result = simulate(options.dump, f"delete:{write(folder / 'lost.json', lost)}")
    print(f"{len(lost)} nodes go, and controllers make {result['steps'][1]['pods']} pods again.")
    for pod in result["lost"]:
        print(f"Lost: {pod['namespace']}/{pod['name']}")
    report(result)


def nodes_needed(options: argparse.Namespace, folder: Path) -> None:
    """Adds one copy of a node a step, and finds the first step that leaves nothing pending."""
    models = [n for n in nodes_in(options.dump) if n["metadata"]["name"] == options.like]
    if not models:
        sys.exit(f"{options.dump} has no node named {options.like}")
    additions = []
    for number in range(options.most):
        name = f"added-{number + 1}"
        labels = models[0]["metadata"].get("labels", {}) | {HOSTNAME: name}
        node = models[0] | {"metadata": {"name": name, "labels": labels, "resourceVersion": "1"}}
        additions.append(write(folder / f"{name}.json", [node]))
    result = simulate(options.dump, options.release, *additions)
    pending = list(accumulate(step["pods"] - step["bound"] for step in result["steps"]))[1:]
    if 0 in pending:
        print(f"{pending.index(0)} more nodes like {options.like} are enough.")
    else:
        print(f"{options.most} more nodes like {options.like} are not enough.")
        report(result)


def report(result: Any) -> None:
    for pod in result["pods"]:
        for victim in pod["victims"]:
            print(f"Preempted: {victim}")
    pending = Counter(pod["message"] for pod in result["pods"] if not pod["node"])
    for message, count in pending.most_common():
        print(f"{count} pending: {message}")
    if not pending:
        print("Every pod has a node.")


def simulate(*steps: object) -> Any:
    command = [sys.executable, "-m", "moorage", "simulate", *map(str, steps), "-o", "json"]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def nodes_in(dump: Path) -> list[Any]:
    documents = filter(None, yaml.load_all(dump.read_bytes(), yaml.CSafeLoader))
    objects = (item for document in documents for item in document.get("items", [document]))
    return [item for item in objects if item.get("kind") == "Node"]


def write(path: Path, items: list[Any]) -> Path:
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, default=str))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump", type=Path)
    questions = parser.add_subparsers(required=True)
    question = questions.add_parser("fits", help="does this release fit?")
    question.add_argument("release")
    question.set_defaults(answer=fits)
    question = questions.add_parser("lose-zone", help="what happens if this zone is lost?")
    question.add_argument("zone")
    question.set_defaults(answer=lose_zone)
    question = questions.add_parser("nodes-needed", help="how many more nodes does a release need?")
    question.add_argument("release")
    question.add_argument("--like", required=True, help="the node to add copies of")
    question.add_argument("--most", type=int, default=50, help="how many to try")
    question.set_defaults(answer=nodes_needed)
    options = parser.parse_args()
    if not options.dump.is_file():
        parser.error(f"{options.dump} is not a file")
    with tempfile.TemporaryDirectory() as folder:
        options.answer(options, Path(folder))
