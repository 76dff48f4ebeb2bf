import pytest

from moorage.cli import terminal
from moorage.cli.flag_values import refuse_empty, seconds
from moorage.cli.views.reasons import show_pending
from moorage.objects.errors import InvalidInput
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
    "no time at all": (["get", "pods", "--request-timeout", "0s"], "more than 0"),
    "a URL for a server": (["get", "pods", "-s", "http://127.0.0.1:1"], "is not HOST:PORT"),
    "a port alone": (["up", "--listen", "7070"], "is not HOST:PORT"),
    "a Redis that is no URL": (["worker", "--redis", "foo"], "is not a URL"),
    "an empty namespace": (["delete", "pods", "--all", "-n", ""], "after -n is empty"),
    "deleting by a blank selector": (["delete", "pods", "-l", " "], "names, -l, --all"),
    "two files after one flag": (["apply", "-f", "a.yaml", "b.yaml"], "its own -f"),
    "a name without its kind": (["get", "pod/a", "b"], '"b" has no kind'),
    "empty standard input": (["apply", "-f", "-"], "standard input: has no objects"),
}


@pytest.mark.parametrize(("arguments", "message"), MISUSES.values(), ids=MISUSES)
def test_misuse_exits_2(shell, arguments, message):
    shell.env["MOORAGE_SERVER"] = f"127.0.0.1:{free_port()}"
    assert message in shell.run(*arguments, status=2).stderr


@pytest.mark.parametrize(
    ("text", "value"), [("30", 30), ("0.5", 0.5), ("500ms", 0.5), ("1m30s", 90), ("1.5h", 5400)]
)
def test_times_are_read_as_kubectl_reads_them(text, value):
    assert seconds(text) == value


def test_perf_takes_a_duration(shell):
    shell.run("perf", "--list", "--timeout", "1m30s")


@pytest.mark.parametrize(
    "words",
    [["--tls-ca", ""], ["--config="], ["-n", " "], ["redis://:secret@a", ""], ["--a=secret", ""]],
)
def test_an_empty_argument_is_refused_without_quoting_another(words):
    with pytest.raises(InvalidInput, match="is empty") as refusal:
        refuse_empty(["simulate", *words])
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("words", [["-l", ""], ["-Al", ""], ["--selector="], ["-l", "app="]])
def test_a_filter_may_be_empty(words):
    refuse_empty(["get", "pods", *words])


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
