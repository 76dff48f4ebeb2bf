"""`moorage replay`: what it reads, what it plays, and what it reports."""

import gzip

import pytest

from moorage.cli.inputs.job_tables import read_requests
from moorage.objects.errors import InvalidInput
from moorage.objects.scalars import timestamp
from tests.support import devices as d
from tests.support import gangs as g
from tests.support import manifests as m
from tests.support import operators as o
from tests.support.timed import job, queue

START = 1_780_000_000
CLUSTER = [g.flavor(), *queue(8), *g.nodes(2)]


def timed(manifest, submitted, run):
    manifest["metadata"]["creationTimestamp"] = timestamp(START + submitted)
    manifest["metadata"].setdefault("annotations", {})["moorage.io/run-seconds"] = str(run)
    return manifest


def times(result):
    return {each["name"]: (each["started"], each["finished"]) for each in result["jobs"]}


def test_all_that_ends_or_arrives_at_one_instant_comes_before_any_start(replay):
    jobs = [
        timed(job("a", 2), 0, 50),
        timed(job("b", 2), 9, 5),
        timed(job("c", 2, priority=1), 50, 7),
    ]
    assert times(replay(CLUSTER, jobs)) == {"a": (0, 50), "b": (57, 62), "c": (50, 57)}


def test_a_preempted_job_runs_again_from_its_start_and_the_lost_work_is_counted(replay):
    cluster = [
        g.flavor(),
        *queue(8, preemption={"withinClusterQueue": "LowerPriority"}),
        *g.nodes(2),
    ]
    result = replay(
        cluster, [timed(job("a", 2), 0, 3600), timed(job("b", 1, priority=1), 1800, 1800)]
    )
    assert times(result) == {"a": (0, 7200), "b": (1800, 3600)}
    summary = result["summary"]
    assert (summary["preemptions"], summary["lostHours"], summary["resource"]) == (1, 4.0, "cpu")
    assert summary["use"] == pytest.approx(7 / 8) and summary["meanBoundedSlowdown"] == 1.5
    assert summary["overTime"]["use"][74:76] == [1.0, 0.5]


def test_limits_end_jobs_and_a_job_that_never_starts_is_warned_of(replay):
    jobs = [job("kueue", 1, 10), job("deadline", 1, activeDeadlineSeconds=20), job("huge", 3)]
    result = replay(CLUSTER, [timed(each, 0, 99) for each in jobs])
    assert times(result) == {"kueue": (0, 10), "deadline": (0, 20), "huge": (None, None)}
    assert result["summary"]["outcomes"] == {"TimedOut": 2, "NeverStarted": 1}
    assert (
        "1 job still waited" in replay.warnings and "even with nothing admitted" in replay.warnings
    )


def test_the_pods_of_a_job_outside_the_queues_run_one_by_one(replay):
    plain = m.controller("Job", "plain", 4, parallelism=3, completions=3)
    urgent, bare = m.pod("urgent", 4, priority=1), m.pod("bare", 4, priority=-1)
    result = replay(g.nodes(2), [timed(plain, 0, 10), timed(bare, 1, 99), timed(urgent, 15, 1)])
    assert times(result) == {"plain": (0, 20), "bare": (10, None), "urgent": (15, 16)}


def test_a_gang_outside_the_queues_says_why_it_never_started(replay):
    result = replay(g.nodes(2), ("jobs.csv", "submitted,run,pods\n0,10,3\n"))
    assert "2 of 3 pods fit" in result["jobs"][0]["message"] and "of 3 pods fit" in replay.warnings


@pytest.mark.parametrize(
    ("jobs", "words"),
    [(("t.csv", "submitted,run\n0,1\n"), 'no LocalQueue "qq"'), ([], "is for .csv and .swf")],
)
def test_a_queue_that_cannot_be_used_is_blamed_on_its_flag(replay, jobs, words):
    with pytest.raises(InvalidInput, match=f"^--queue: .*{words}"):
        replay(CLUSTER, jobs, queue="qq")


def test_default_requests_are_named_like_the_columns():
    assert read_requests({"gpus": "1", "memory": "1Gi"}) == {"nvidia.com/gpu": "1", "memory": "1Gi"}
    for bad in ({"gpu": "1"}, {"cpu": "x"}, {"run": "1"}):
        with pytest.raises(InvalidInput, match=r"^--pod-requests"):
            read_requests(bad)


def test_a_dump_of_finished_jobs_is_played_as_it_is(replay):
    def dumped(name, submitted, **status):
        manifest = job(name, 2, suspend=False, selector={"matchLabels": {"app": name}})
        created = timestamp(START + submitted)
        manifest["metadata"] |= {"creationTimestamp": created, "resourceVersion": "7", "uid": name}
        return manifest | {"status": {"startTime": timestamp(START + 500)} | status}

    end = timestamp(START + 530)
    complete, failed = (
        [{"type": t, "status": "True", "lastTransitionTime": end}] for t in ("Complete", "Failed")
    )
    jobs = [
        dumped("later", 5, conditions=failed, failed=7),
        dumped("done", 0, conditions=complete, completionTime=end, succeeded=2),
        dumped("running", 9, active=2),
    ]
    assert times(replay([*CLUSTER, jobs[1]], jobs)) == {"done": (0, 30), "later": (30, 60)}
    assert "1 jobs are left out" in replay.warnings


def test_racks_and_devices_decide_when_a_job_starts(replay):
    nodes = d.racks(1, 2, 2)
    pools = [d.pool(node["metadata"]["name"], 2) for node in nodes]
    cluster = [*nodes, *pools, d.device_class(), d.template("two", d.request(2))]
    rows = f"""name,submitted,run,pods,cpu,claim,topology
a,0,10,1,1,two,
b,1,30,2,1,two,{d.RACK}
c,2,5,2,1,two,{d.RACK}
"""
    result = replay(cluster, ("jobs.csv", rows))
    assert times(result) == {"a": (0, 10), "b": (1, 31), "c": (10, 15)}
    assert result["summary"]["resource"] == "devices"


def test_an_operators_job_is_played_whole(replay):
    jobs = [
        timed(o.job_set(name, o.replicated_job("w", 2, 1, o.template())), 0, 10) for name in "ab"
    ]
    assert times(replay(CLUSTER, jobs)) == {"a": (0, 10), "b": (10, 20)}


ROWS = "name,submitted,run,limit,pods\na,0,100,100,1\nb,1,10,10,2\nc,2,20,20,1\n"
SWF = "; A comment\n" + "".join(
    f"{number} {submitted} 0 {run} {pods} -1 -1 {pods} {run} -1 1 7 1 -1 -1 -1 -1 -1\n"
    for number, submitted, run, pods in (
        (1, 0, 100, 1),
        (2, 1, 10, 2),
        (3, 2, 20, 1),
        (4, 3, -1, 1),
    )
)


@pytest.mark.parametrize(
    "file",
    [
        ("jobs.csv", ROWS),
        (
            "jobs.CSV",
            "\ufeff# Saved\n"
            + ROWS.title().lower().replace("name,", " Name ,").replace("\n", "\r\n\r\n"),
        ),
        (
            "jobs.csv",
            ROWS.replace(",0,", ",2026-01-01T00:00:00Z,")
            .replace("b,1,", "b,2026-01-01 01:00:01+01:00,")
            .replace("c,2,", "c,2026-01-01T00:00:02,"),
        ),
        ("jobs.swf", SWF),
        ("jobs.swf.gz", gzip.compress(SWF.encode())),
    ],
    ids=["plain", "as typed", "with dates", "swf", "compressed"],
)
def test_every_form_of_a_trace_gives_the_same_runs(replay, file):
    runs = replay(CLUSTER, file, policies=["Never", "InOrder"])["runs"]
    starts = {run["name"]: [each["started"] for each in run["jobs"]] for run in runs}
    assert starts == {"Never": [0, 100, 110], "InOrder": [0, 100, 2]}


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (("j.csv", ROWS + "d,3,soon,1,1\n"), 'j.csv, line 5, column run: "soon" is not a number'),
        (("j.csv", ROWS + "d,3,1,1,1.5\n"), "line 5, column pods: .* not a whole number"),
        (("j.csv", ROWS + "d,3\n"), "line 5: has 2 columns, and the header 5"),
        (("j.csv", ROWS + "a,3,1,1,1\n"), 'line 5: the name "a" is also at j.csv, line 2'),
        (("j.csv", ROWS + "d,1970-01-02T00:00:00Z,1,1,1\n"), "line 5, column submitted: is a time"),
        (("j.csv", "submitted;run\n0;1.500\n"), 'line 2, column run: "1.500" could have a decimal'),
        (("j.csv", "submitted,run\n0,1\n#DIV/0!,1\n"), "line 3, column submitted: .*DIV"),
        (("j.csv", "submitted,run,memory\n0,1,2GB\n"), "line 2, column memory: .*2G"),
        (("j.csv", "submitted,run,queue\n0,1,qq\n"), 'line 2, column queue: .*LocalQueue "qq"'),
        (
            ("j.csv", "submitted,run,priority\n0,1,high\n"),
            "line 2, column priority: .*PriorityClass",
        ),
        (("j.csv", "submitted,run\n"), "j.csv: has no job"),
        (("j.swf", SWF.replace(" 20 1 ", " x 1 ")), r"line 4, column 4 \(run time\)"),
        (("j.swf.gz", b"plain"), "j.swf.gz: Not a gzipped file"),
        ([job("a", 1)], "Job default/a: metadata.creationTimestamp: is required"),
        ([timed(job("a", 1), 0, "1h")], r'run-seconds\]: "1h" is not a whole number'),
        ([m.controller("Deployment", "web")], "Deployment default/web: is not a job that ends"),
    ],
)
def test_a_bad_job_is_refused_by_its_place(replay, file, words):
    with pytest.raises(InvalidInput, match=words):
        replay(CLUSTER, file)


def test_clusters_compare_on_a_page_in_which_names_stay_text(replay, tmp_path):
    name, larger = "</script><b>", [*queue(16), *g.nodes(4)]
    runs = replay(CLUSTER, ("j.csv", ROWS), variants={name: larger}, html=tmp_path / "p.html")[
        "runs"
    ]
    assert [run["summary"]["waits"]["longest"] for run in runs] == [108, 0]
    page = (tmp_path / "p.html").read_text()
    assert name not in page and "&lt;/script&gt;&lt;b&gt;" in page and "<script src" not in page


@pytest.mark.parametrize("separator", ";\t|")
def test_the_header_says_what_separates_the_columns(replay, separator):
    rows = "# a, b\n" + ROWS.replace(",", separator)
    assert times(replay(CLUSTER, ("j.csv", rows))) == times(replay(CLUSTER, ("j.csv", ROWS)))


def test_the_command_prints_the_runs_side_by_side(shell):
    (shell.folder / "jobs.csv").write_text(ROWS)
    cluster = shell.write("cluster.json", *CLUSTER)
    flags = "--jobs", "jobs.csv", "--pod-requests", "cpu=4", "--backfill", "Never,InOrder"
    lines = shell.words("replay", cluster, *flags)
    assert lines[0] == ["Jobs", "Never", "InOrder"]
    assert ["Longest", "wait", "108", "s", "99", "s"] in lines
