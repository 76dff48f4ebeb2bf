"""How many GPUs each profile puts to use on the openb trace, through the real services.

Pods arrive in the trace's order and never end, so they ask for more GPUs than there are. A share of
a GPU is rounded up to a whole one. The trace is by Weng et al., "Beware of Fragmentation", 2023.
"""

import argparse
import csv
from collections import Counter
from pathlib import Path

import yaml

from benchmarks.generated import Manifest, node, pod, simulate

GPU, EARLY = "nvidia.com/gpu", 4000
TRACE = Path(__file__).parents[2] / "shared/benchmarks/openb"
PACKING = Path(__file__).parents[1] / "examples/profiles/gpu-packing.yaml"


def most_allocated(*resources: str) -> Manifest:
    weights = [{"name": name, "weight": 1} for name in resources]
    args = {"scoringStrategy": {"type": "MostAllocated", "resources": weights}}
    return {"profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": args}]}]}


def gpu_node(row: dict[str, str]) -> Manifest:
    made = node(row["sn"])
    amounts = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi", GPU: row["gpu"]}
    made["status"]["allocatable"] |= amounts
    return made


def gpu_pod(row: dict[str, str]) -> Manifest:
    made = pod(row["name"], int(row["cpu_milli"]), int(row["memory_mib"]))
    made["spec"]["containers"][0]["resources"]["limits"] = {GPU: row["num_gpu"]}
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=TRACE, help="has the CSV files")
    folder = parser.parse_args().folder
    if folder == TRACE and not folder.exists():
        print(
            "skipped: it needs the folder of the openb trace, from github.com/alibaba/clusterdata"
        )
        return
    nodes, pods = (
        list(csv.DictReader((folder / f"openb_{name}.csv").read_text().splitlines()))
        for name in ("node_list_all_node", "pod_list_default")
    )
    asks = {row["name"]: int(row["num_gpu"]) for row in pods}
    early, large = set(list(asks)[:EARLY]), {row["sn"] for row in nodes if row["gpu"] == "8"}
    gpus = sum(int(row["gpu"]) for row in nodes)
    print(f"{sum(asks.values()):,} GPUs asked for, of {gpus:,}")
    for title, config in {
        "default": {},
        "MostAllocated": most_allocated("cpu", "memory"),
        "MostAllocated with GPUs": most_allocated("cpu", "memory", GPU),
        "gpu-packing.yaml": yaml.safe_load(PACKING.read_text()),
    }.items():
        result = simulate([[*map(gpu_node, nodes)], [*map(gpu_pod, pods)]], config)
        bound = {each["name"]: each["node"] for each in result["pods"] if each["node"]}
        opened = {node for name, node in bound.items() if name in early and asks[name]}
        whole = Counter(asks[name] for name in bound)[8]
        print(
            f"{title}: {sum(map(asks.__getitem__, bound)) / gpus:.1%} of GPUs in use; "
            f"{whole} of {Counter(asks.values())[8]} 8-GPU pods bound; "
            f"{len(large - opened)} of {len(large)} 8-GPU nodes free after {EARLY:,} pods"
        )


if __name__ == "__main__":
    main()
