"""The benchmarks still run on rigray, notice a wrong result, and report what they measured."""

import asyncio
import dataclasses
import sys
from xml.etree import ElementTree

import pytest

import rigray
from benchmarks import chart, llm_server, on_rigray, report, turns
from benchmarks.features.caller import topology_file
from benchmarks.features.catalogue import FEATURES
from benchmarks.figures import Figures
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import MODEL_URL, WORKLOADS

RESULTS = {
    "chain": {
        "rigray": Figures([4000, 9000, 4100], [0.3], [800], [1500], [6]),
        "langgraph": Figures([400, 410, 420], [2.5], [90], [], [1]),
        "langgraph-sqlite": Figures([50], [20], [120], [12_000], [1]),
    },
    "lone": {"rigray": Figures([6]), "langgraph-sqlite": Figures([12])},
    "map": {"rigray": Figures([10])},
    "big-map": {"rigray": Figures([900])},
    "uneven": {"rigray": Figures([520])},
}


@pytest.fixture(scope="module")
def model():
    with llm_server.running() as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv(MODEL_URL, url)
        yield


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if line.startswith("|")]


@pytest.mark.parametrize("name", ["chain", "staggered", "map", "uneven", "llm"])
def test_rigray_gives_what_a_workload_expects(name, model, tmp_path):
    async def measure(workload):
        async with on_rigray.local(workload.graph, tmp_path) as run:
            return await workload.measure(run, 0, in_flight=2)

    assert asyncio.run(measure(WORKLOADS[name]))[1] == 2


def test_a_wrong_result_gives_no_figure():
    with pytest.raises(AssertionError, match="chain: input 0 gave 9"):
        asyncio.run(WORKLOADS["chain"].measure(lambda value: asyncio.sleep(0, value + 9), 0, in_flight=1))


@pytest.mark.parametrize("name", [name for name in FEATURES if name not in ("10mb", "postgres", "tracing")])
def test_a_feature_gives_what_it_expects(name, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    feature = FEATURES[name]
    with rigray.deploy(topology_file(feature, None), host="local", store=None) as app:
        assert app.run(feature.given(7)) == feature.expected(feature.given(7))


@pytest.mark.skipif(sys.platform != "linux", reason="PSS is Linux's")
def test_a_system_is_measured_in_its_own_process_and_one_that_fails_is_left_out(tmp_path, capsys):
    broken = dataclasses.replace(SYSTEMS["rigray-local"], name="unknown")
    results, failed = turns.compare([WORKLOADS["lone"]], [broken, SYSTEMS["rigray-local"]], tmp_path, 2, 0.05, {})
    assert (failed, list(results["lone"])) == (["unknown"], ["rigray-local"])
    assert "unknown failed on lone" in capsys.readouterr().err
    figures = results["lone"]["rigray-local"]
    assert [len(each) for each in (figures.values, figures.cpu_ms, figures.memory_mib, figures.start_s)] == [2, 2, 2, 1]


def test_the_report_gives_medians_and_holds_them_against_the_targets():
    row = ["LangGraph, no checkpoints", "no", "256", "410", "400 to 420", "10.0x", "2.50", "90.0", "", "1.00"]
    assert row in cells(report.workload_table("chain", RESULTS["chain"]))
    assert [(what.split(":")[0], *rest) for what, *rest in cells(report.targets_table(RESULTS))[2:]] == [
        ("chain", "10.000", "at least 8", "yes"),
        ("lone", "2.000", "at least 2.5", "NO"),
        ("map", "0.900", "at most 1", "yes"),
        ("uneven", "1.040", "at most 1.05", "yes"),
        ("chain", "0.125", "at most 0.1", "NO"),
    ]


def test_the_chart_has_a_panel_for_each_comparison_and_for_the_chains_costs(tmp_path):
    assert chart.draw(RESULTS, tmp_path / "chart.svg")
    groups = ElementTree.parse(tmp_path / "chart.svg").iterfind(".//{*}g[@id]")
    assert sum(group.get("id").startswith("axes_") for group in groups) == 5
