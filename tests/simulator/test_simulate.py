"""`mpilb simulate`, on the trace of a real run and on files that are wrong."""

import json
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from mpilb import InputError
from mpilb.cli.simulate import simulate
from mpilb.jobs import mine

from support import run
from traces import map_reduce

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def files(tmp_path):
    (tmp_path / "t.json").write_bytes(msgspec.json.encode(map_reduce()))
    (tmp_path / "c.toml").write_text("[[hosts]]")
    return tmp_path / "t.json", tmp_path / "c.toml"


def test_a_real_trace_runs_on_the_example_cluster(cluster, tmp_path):
    trace, summary, report = (tmp_path / name for name in ("t.json", "s.json", "r.html"))
    options = {"cluster": cluster, "output": tmp_path / "out.csv", "trace": trace}
    real = mine(EXAMPLES / "cafe.csv", min_count=3, **options)
    cluster_file = EXAMPLES / "paper-cluster.toml"
    result = run("simulate", trace, cluster_file, "--summary", summary, "--report", report)
    assert "with 192 workers on 48 hosts" in result.stdout, result.stderr
    simulated = json.loads(summary.read_text())
    assert simulated["simulated"]
    assert simulated["rank0"]["busy_seconds"] > 0
    assert simulated["workers"][0].keys() == real["workers"][0].keys()
    assert "Simulated run" in report.read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[hosts]\n", r"not TOML.*line 1"),
        ("", "missing required field `hosts`"),
        ("[[hosts]]\ncpus = 2", r"unknown field `cpus`.*hosts\[0\]"),
        ("[[hosts]]\ncores = 0", r">= 1.*hosts\[0\].cores"),
        ("[[hosts]]\nspeed = nan", r"got nan.*hosts\[0\].speed"),
        ("[[hosts]]\nlink = 'fast'", r"not 'fast'.*hosts\[0\].link"),
        ("[[hosts]]\ndisk = [[1, 0]]", r"above 0.*hosts\[0\].disk"),
        ("[[hosts]]\ndisk = [1, 2]", r"\[seconds, rate\]"),
        ("[[hosts]]\ncount = 1000\ncores = 1000", "more than 100,000"),
        ("[[hosts]]\n[stages.FP]", "no such stage, only 'map', 'reduce'"),
        ("[[hosts]]\n[stages.map]\nrate = 5", "reads a site or a database"),
        ("[[hosts]]\n[job]\nscale = 1e6", "8,000,000 units"),
        ("[[hosts]]\n[stages]\nmap.units = 999999\nreduce.units = 99999", "999,999 producers"),
    ],
)
def test_a_wrong_cluster_is_refused_with_its_place(files, text, message):
    files[1].write_text(text)
    with pytest.raises(InputError, match=f"c.toml.*{message}"):
        simulate(*files)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda trace: {"seconds": 1}, "not a trace"),
        (lambda trace: replace(trace, format=2), "format 2"),
        (lambda trace: replace(trace, resumed=True), "resumed"),
        (lambda trace: replace(trace, hosts={}), r"spans\[0\].*unknown worker"),
        (lambda trace: replace(trace, partition_bytes=[]), "partition_bytes"),
        (lambda trace: replace(trace, graph=replace(trace.graph, result=9)), "result"),
    ],
)
def test_a_wrong_trace_is_refused_with_its_place(files, change, message):
    files[0].write_bytes(msgspec.json.encode(change(map_reduce())))
    with pytest.raises(InputError, match=f"t.json.*{message}"):
        simulate(*files)


def test_its_inputs_are_never_replaced(files):
    with pytest.raises(InputError, match="would replace an input"):
        simulate(*files, trace=files[0])
