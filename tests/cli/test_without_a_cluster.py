import pytest

from moorage.cli import terminal
from moorage.cli.views.reasons import show_pending
from tests.support.processes import free_port

CONFIG = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}


def test_config_check_shows_each_setting_and_its_source(shell):
    profile = {"schedulerName": "batch", "percentageOfNodesToScore": 10}
    file = shell.write("c.json", CONFIG | {"parallelism": 4, "profiles": [profile]})

    lines = [" ".join(words) for words in shell.words("config", "check", file)]

    assert "Profile batch" in lines
    assert "percentageOfNodesToScore 10 (from profiles[0].percentageOfNodesToScore)" in lines
    assert "TaintToleration.weight 3" in lines
    assert lines[-2] == "Ignored"


def test_config_check_refuses_an_unknown_field_with_the_nearest(shell):
    file = shell.write("c.json", CONFIG | {"profils": []})
    error = shell.run("config", "check", file, status=2).stderr
    assert "c.json, KubeSchedulerConfiguration: profils" in error
    assert '"profiles"' in error


MISUSES = {
    "an unknown kind": (["get", "pdos"], 'did you mean "pods"'),
    "a missing file": (["apply", "-f", "[red]none.yaml"], "[red]none.yaml: No such file"),
    "deleting a kind without names": (["delete", "pods"], "names, -l, --all"),
    "a bad time": (["apply", "-f", "-", "--timeout", "soon"], "is not a time"),
    "a service without its store": (["worker"], "--redis"),
}


@pytest.mark.parametrize(("arguments", "message"), MISUSES.values(), ids=MISUSES)
def test_misuse_exits_2(shell, arguments, message):
    shell.env["MOORAGE_SERVER"] = f"127.0.0.1:{free_port()}"
    assert message in shell.run(*arguments, status=2).stderr


def test_without_a_server_a_command_says_how_to_get_one(shell):
    server = f"127.0.0.1:{free_port()}"
    error = shell.run("get", "pods", "-s", server, "--request-timeout", "1", status=1).stderr
    assert f"cannot connect to {server}; start a cluster with `moorage up`" in error


def test_users_text_cannot_steer_the_terminal(capsys):
    terminal.table(["NAME"], [["[bold]a\x1b[2J\nb"]])
    assert capsys.readouterr().out == "NAME\n[bold]a\\x1b[2J\\nb\n"


def test_pods_that_differ_only_in_node_counts_share_a_reason(capsys):
    show_pending(
        {
            "a": "0/9 nodes are available: 9 Insufficient cpu.",
            "b": "0/9 nodes are available: 1 Too many pods, 8 Insufficient cpu.",
            "c": "0/9 nodes are available: 2 Insufficient cpu, 7 Too many pods.",
        }
    )
    assert capsys.readouterr().out.splitlines() == [
        "  2  b, c",
        "     For example, 0/9 nodes are available: 1 Too many pods, 8 Insufficient cpu.",
        "  1  a",
        "     0/9 nodes are available: 9 Insufficient cpu.",
    ]
