"""The report, in Chromium."""

import shutil
import sqlite3

import pytest
from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from mpilb import InputError
from mpilb.jobs import join, mine
from mpilb.report.page import render

from support import require, write_baskets
from traces import live_join, map_reduce, simulate

PIXEL = """([x, y]) => {
    const canvas = document.querySelector('canvas');
    return [...canvas.getContext('2d').getImageData(x * canvas.width, y, 1, 1).data];
}"""
FIRST_STAGE, SECOND_STAGE, RERUN = [68, 119, 170, 255], [238, 136, 102, 255], [224, 24, 45, 255]


@pytest.fixture(scope="module")
def browser():
    require(chromium := shutil.which("chromium"), "Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a trace or a file. No page may raise an error, or ask for anything but itself."""
    page, faults = browser.new_page(offline=True), []
    path = tmp_path / "report.html"
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: said.type != "error" or faults.append(said.text))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))

    def open_page(trace=None):
        if trace:
            path.write_text(render(trace), "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not faults


def point(page, share, y=10):
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + share * box["width"], box["y"] + y)
    return page.inner_text("#tip")


def test_a_real_run_has_its_stages_and_charts(show, cluster, tmp_path):
    baskets = write_baskets(tmp_path / "b.dat", [[1, 2, 3], [1, 2]] * 50)
    mine(baskets, min_count=2, cluster=cluster, report=tmp_path / "report.html")
    page = show()
    assert "with 2 workers on 1 host" in page.inner_text("#findings")
    names = page.locator("#graph text.name").all_text_contents()
    assert names[:5] == ["count", "add", "group", "gen", "FP"]
    assert page.locator("h2").all_inner_texts() == [
        "Workers",
        "CPU use",
        "Finishing times",
        "Stages",
    ]


def test_units_are_drawn_described_and_zoomed(show):
    page = show(map_reduce([1], [1]))
    assert page.evaluate(PIXEL, [0.3, 12]) == FIRST_STAGE
    assert page.evaluate(PIXEL, [0.8, 12]) == SECOND_STAGE
    assert point(page, 0.7) == "Worker 1 on here\nreduce 0: 1.000 s"
    page.mouse.down()
    point(page, 0.9)
    page.mouse.up()
    assert page.evaluate(PIXEL, [0.3, 12]) == SECOND_STAGE
    page.dblclick("canvas")
    assert page.evaluate(PIXEL, [0.3, 12]) == FIRST_STAGE


def test_a_rerun_and_a_loss_are_marked(show):
    trace = map_reduce([1], [1], losses=[(1.9, 1)])
    trace.spans[0] = replace(trace.spans[0], kind="rerun")
    page = show(trace)
    assert page.evaluate(PIXEL, [0.3, 2]) == RERUN
    assert "1 worker died or fell silent, and 1 unit ran again" in page.inner_text("#findings")


def test_users_text_stays_text(show):
    name = "</script><b>{{ 7 * 7 }}</b>\"'&amp;"
    trace = map_reduce([1], [1], names=(name, name))
    trace.hosts[1] = name
    page = show(trace)
    assert name in page.inner_text("#findings")
    assert point(page, 0.3).count(name) == 2
    assert page.locator("b").count() == 0


def test_a_join_has_its_rates_and_buddies(show):
    page = show(simulate(live_join(), [{"cores": 4}])[1])
    assert page.locator("#arrival .key").all_inner_texts() == ["left", "right"]
    assert page.locator("#buddies .area").count() == 16


def test_a_thousand_workers_make_a_small_page(show):
    stages = {"map": {"units": 10_000}, "reduce": {"units": 100}}
    trace = simulate(map_reduce(), [{"count": 1000}], job={"scale": 100}, stages=stages)[1]
    page = show(trace)
    assert page.locator("*").count() < 500
    assert len(page.content()) < 1_000_000
    assert point(page, 0.12, y=280).startswith(("Worker 50", "Worker 49"))


def test_nothing_of_a_source_but_its_shape_is_recorded(cluster, tmp_path):
    database = sqlite3.connect(path := tmp_path / "hunter2.db")
    database.executescript("CREATE TABLE t (k INTEGER); INSERT INTO t VALUES (1)")
    database.close()
    records = {"report": tmp_path / "r.html", "trace": tmp_path / "t.json"}
    sides = {"left_query": "SELECT k FROM t WHERE 'hunter2' != ''", "right_table": "t"}
    join(f"sqlite:///{path}", f"sqlite:///{path}", on="k", cluster=cluster, **sides, **records)
    assert '"program":""' in records["trace"].read_text()
    assert not any("hunter2" in record.read_text() for record in records.values())


@pytest.mark.parametrize("option", ["report", "trace"])
def test_a_record_does_not_replace_an_input(cluster, tmp_path, option):
    baskets = write_baskets(tmp_path / "b.dat", [[1, 2]])
    with pytest.raises(InputError, match="would replace an input"):
        mine(baskets, min_count=1, cluster=cluster, **{option: baskets})
