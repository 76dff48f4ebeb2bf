"""`moorage up`."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

from moorage.access.settings import Access
from moorage.cli.options import DEFAULT_ADDRESS
from moorage.cli.terminal import Styled, field, heading, print_warnings, say, table
from moorage.local.cluster import Addresses, LocalCluster
from moorage.wording import count


def run_cluster(cluster: LocalCluster, config: str | None, state: str) -> None:
    """Runs a local cluster until Ctrl-C or SIGTERM, which are the ordinary ways to stop it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), cluster:
        _greet(_start(cluster, config), state, cluster.access)
        sys.stdout.flush()
        cluster.wait()


def describe_state(data_dir: Path | None, redis: str | None) -> str:
    if data_dir:
        return f"kept in {data_dir}"
    # The URL may hold a password.
    return "kept in the given Redis" if redis else "gone when it stops; --data-dir keeps it"


def _start(cluster: LocalCluster, config: str | None) -> Addresses:
    from moorage.cli.changes import apply_objects
    from moorage.cli.inputs.checks import check_manifests
    from moorage.cli.inputs.manifests import read_configuration

    configuration = check_manifests(read_configuration(config)) if config else []
    addresses = cluster.wait_ready()
    if configuration:
        with cluster.client() as client:
            print_warnings(apply_objects(client, configuration).warnings)
    return addresses


def _greet(addresses: Addresses, state: str, access: Access) -> None:
    workers = count(sum(role == "worker" for role, _ in addresses.metrics), "worker")
    say("Moorage is ready at ", Styled(addresses.server, "good"), f", with {workers}.")
    say()
    field("Console", addresses.console or "", style="strong")
    field("State", state)
    needs = {
        "--token-file": access.auth_file,
        "--tls-ca": access.tls_ca,
        "--tls-cert, --tls-key": access.mutual_tls,
    }
    if flags := ", ".join(flag for flag, needed in needs.items() if needed):
        field("Clients need", flags)
    field("Metrics", *(f"{url} ({role})" for role, url in addresses.metrics))
    if addresses.jaeger:
        field("Traces", addresses.jaeger)
    heading("In another terminal")
    rows = [
        ["moorage apply -f FILE --wait", "add nodes and pods, and await the outcome"],
        ["moorage get pods -A", "see where pods went"],
        ["moorage explain POD", "see why"],
        ["moorage watch -A", "follow what happens"],
    ]
    if addresses.server != DEFAULT_ADDRESS:
        say(f"  export MOORAGE_SERVER={addresses.server}")
    table([], [[command, Styled(purpose, "faint")] for command, purpose in rows], indent=2)
    say()
    say("Ctrl-C stops it.")
