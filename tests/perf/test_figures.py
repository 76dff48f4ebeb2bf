import pytest
from prometheus_client import CollectorRegistry, Histogram, generate_latest

from moorage.perf.histograms import PLUGINS, observed_between, read_scrape
from moorage.perf.player import Measurement
from moorage.perf.report import render_report
from moorage.perf.results import THROUGHPUT, Item, Results, shortfall
from moorage.perf.throughput import throughput
from moorage.perf.windows import windows_of

RUNS = {
    "the first tick only sets the baseline": ([0.5] * 900 + [1.5] * 10 + [2.5] * 30 + [3.5], 20),
    "seconds before the first binding are left out": ([5.5] + [6.5] * 10 + [7.5], 10),
    "an idle tick repeats the next sample": ([0.5] + [2.5] * 20 + [3.5] * 40 + [4.5], 20),
    "a stall at the end counts": ([0.5] + [1.5] * 100 + [4.5] * 25, (100 + 10 + 10) / 3),
    "too short for a sample": ([0.25] * 9 + [0.5], 20),
    "too short, across one tick": ([0.5] * 2 + [1.5], 2),
}


@pytest.mark.parametrize(("bound_at", "average"), RUNS.values(), ids=RUNS)
def test_throughput_is_the_mean_of_one_second_samples(bound_at, average):
    assert throughput(bound_at)["Average"] == pytest.approx(average)


def test_a_throughput_percentile_is_a_sample():
    bound_at = [0.5] + [rate + 0.5 for rate in range(1, 11) for _ in range(rate)] + [11.5]
    expected = {"Average": 5.5, "Perc50": 5, "Perc90": 9, "Perc95": 10, "Perc99": 10}
    assert throughput(bound_at) == expected


THRESHOLDS = {
    "met exactly": (10, [[0.1]], None),
    "missed": (11, [[0.1]], "10.0 pods/s is under the threshold of 11"),
    "missed by the second op": (10, [[0.1], [0.5]], "2.0 pods/s is under"),
    "no op measures": (1, [], "no throughput was measured"),
    "no pod was bound": (1, [[]], "no throughput was measured"),
    "none": (None, [], None),
}


@pytest.mark.parametrize(("threshold", "runs", "problem"), THRESHOLDS.values(), ids=THRESHOLDS)
def test_low_or_missing_throughput_fails_a_threshold(threshold, runs, problem):
    found = shortfall(threshold, [Measurement("ns", bound_at, []) for bound_at in runs])
    assert found.startswith(problem) if problem else found is None


def test_histograms_cover_only_the_window_and_sum_over_unreported_labels():
    registry = CollectorRegistry()
    labels = ["plugin", "extension_point", "status"]
    metric = Histogram(PLUGINS, "", labels, buckets=[1, 2, 4], registry=registry)
    metric.labels("Idle", "Filter", "Success").observe(1)
    metric.labels("Fit", "Filter", "Success").observe(0.5)
    before = read_scrape(generate_latest(registry).decode())
    for _ in range(8):
        metric.labels("Fit", "Filter", "Success").observe(1.5)
    metric.labels("Fit", "Filter", "Unschedulable").observe(3)
    metric.labels("Fit", "Filter", "Error").observe(15)

    after = read_scrape(generate_latest(registry).decode())
    ((series, histogram),) = observed_between(before, after)
    assert series == (PLUGINS, (("plugin", "Fit"), ("extension_point", "Filter")))
    assert histogram.milliseconds() == pytest.approx(
        {"Average": 3000, "Perc50": 1625, "Perc90": 4000, "Perc95": 4000, "Perc99": 4000}
    )


def results(name, rate, milliseconds, plugin="Fit"):
    labels = {"Metric": PLUGINS, "Name": name, "plugin": plugin, "extension_point": plugin}
    items = [
        Item({"Average": rate}, "pods/s", {"Metric": THROUGHPUT, "Name": name}, count=100),
        Item({"Average": milliseconds}, "ms", labels, count=50),
    ]
    return Results("v1", items)


def test_a_plugins_cost_is_spread_over_all_measured_pods():
    (window,) = windows_of(results("A", 1, milliseconds=2).data_items).values()
    assert window.costs == {"Fit": {"Fit": 1000}}


def test_a_comparison_shows_the_change_in_throughput_and_cost():
    earlier = results("BenchmarkPerfScheduling/A/b/c", rate=100, milliseconds=4)
    page = render_report(results("A/b/c", rate=150, milliseconds=1), "", earlier)
    assert ">+50%<" in page
    assert ">-75%<" in page


def test_names_stay_text_in_the_report():
    markup = '"><script>'
    run = results(markup, 1, 1, plugin=markup)
    run.failures[markup] = markup
    page = render_report(run, markup, results(f"{markup} gone", 1, 1))
    assert "<script" not in page
    assert "&quot;&gt;&lt;script&gt;" in page
