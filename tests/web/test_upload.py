"""Scoring a file on the dashboard, in Chromium."""

import asyncio
import csv
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

from colonnade.service.files.read_options import ReadOptions
from colonnade.service.live.config import Config
from colonnade.service.types.problems import Problem
from colonnade.service.web import report, uploads
from support.browser import HOSTILE, tile
from support.server import Server
from support.tables import spiky, table, workbook

TIMES, JUMPY = spiky(at=890)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("web"), "--max-streams", "8") as server:
        yield server


def visit(page, server):
    page.goto(f"{server.url}/#view=file")
    expect(page.locator("#upload")).to_be_visible()


def choose(page, name, content):
    chosen = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("#chooser").set_input_files(chosen)


def type_into(page, label, text):
    page.get_by_label(label).fill(text)
    page.get_by_label(label).blur()


def drop(page, name, content):
    page.evaluate(
        """([name, content]) => {
          const dataTransfer = new DataTransfer();
          dataTransfer.items.add(new File([content], name));
          document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }""",
        [name, content],
    )


def test_a_dropped_file_is_scored_and_its_faults_name_the_controls(page, server):
    page.goto(server.url)
    expect(page.get_by_role("link", name="Score a file", exact=True)).to_be_visible()
    drop(page, "<img src=x onerror=alert(1)>", json.dumps(JUMPY.tolist()))
    expect(page.locator("#scored .alerts")).to_contain_text("row 891")
    expect(page.locator("#scored")).to_contain_text("alert(1)")
    assert server.http.get("/v1/streams").json()["total"] == 0

    state = page.locator("#upload-state")
    drop(page, "dates.csv", "date,sales\n01/02/2026,1\n01/03/2026,2\n")
    expect(state).to_contain_text("line 2, column 'date'")
    expect(state).to_contain_text("Set “Date order” to day-first or month-first")
    expect(page.get_by_label("Date order")).to_be_focused()
    page.get_by_label("Date order").select_option("day-first")
    expect(tile(page, "Points")).to_have_text("2")
    type_into(page, "Time zone", "Factory")
    expect(state).to_contain_text("'Factory' is not a time zone")
    expect(state).to_contain_text("Set “Time zone” to ")
    for option, label in uploads.CONTROLS.items():
        expect(page.get_by_label(label)).to_have_attribute("name", option)

    choose(page, "clean.csv", table().encode("utf-16"))
    expect(tile(page, "Points")).to_have_text("60")

    drop(page, "headless.csv", table("", "{t},{v},{v}"))
    expect(page.locator(".chip:has(:checked)")).to_have_text(["Column 2", "Column 3"])
    page.get_by_label("Column 2").uncheck()
    expect(page.locator("#scored")).to_contain_text("values from column 3;")


def test_options_and_downloads(any_page, server, tmp_path):
    page, values = any_page, JUMPY.tolist()
    values[10:12] = -999, -888
    rows = [("time", HOSTILE, "other"), *((t, v, 1) for t, v in zip(TIMES, values, strict=True))]
    visit(page, server)
    choose(page, "plant.xlsx", workbook(Old=rows[:31], New=rows))
    expect(page.get_by_text("“Sheet” changes that")).to_be_visible()
    expect(page.locator("#scored h1")).to_have_text("plant.xlsx, sheet New")
    page.get_by_text("Reading options").click()
    type_into(page, "Sheet", "Old")
    expect(page.locator("#scored h1")).to_have_text("plant.xlsx, sheet Old")
    type_into(page, "Sheet", "New")
    expect(tile(page, "Points")).to_have_text("900")
    page.get_by_role("checkbox", name="other").uncheck()
    type_into(page, "Missing values", "-999; -888")
    page.get_by_label("Sensitivity").select_option("paging")
    expect(page.locator("#scored .legend")).to_contain_text("Threshold 0.8")
    expect(page.locator("#scored figcaption")).to_have_text([HOSTILE, "Anomaly score"])
    expect(tile(page, "Missing")).to_have_text("2")
    alerts = tile(page, "Alerts").inner_text()

    for name in ("scores", "report"):
        with page.expect_download() as download:
            page.get_by_role("button", name=f"Download {name}").click()
        download.value.save_as(tmp_path / download.value.suggested_filename)
    scores = list(csv.DictReader((tmp_path / "plant-New-scores.csv").read_text().splitlines()))
    assert (len(scores), HOSTILE in scores[0], "other" in scores[0]) == (900, True, False)
    assert sum(row["is_anomaly"] == "true" for row in scores) == int(alerts) > 0
    with page.context.browser.new_page() as saved:
        saved.goto((tmp_path / "plant-New-report.html").as_uri())
        expect(tile(saved, "Alerts")).to_have_text(alerts)
        expect(saved.locator("h1")).to_have_text("plant.xlsx, sheet New")
        expect(saved).to_have_title("plant.xlsx, sheet New · Colonnade")


def test_a_file_that_was_saved_again_is_asked_for_again(any_page, server, tmp_path):
    page, file, state = any_page, tmp_path / "plant.csv", any_page.locator("#upload-state")
    file.write_text(table("time,a,b", "{t},{v},{v}"))
    os.utime(file, (1e9, 1e9))
    visit(page, server)
    page.locator("#chooser").set_input_files(file)
    page.get_by_role("checkbox", name="a").uncheck()
    expect(page.locator("#scored")).to_contain_text("values from 'b';")
    file.write_text("\n".join(file.read_text().splitlines()[:11]))
    page.get_by_role("button", name="Download scores").click()
    expect(state).to_contain_text("plant.csv was saved again")
    page.get_by_label("Sensitivity").select_option("low")
    expect(page.locator("#scored")).to_be_empty()
    expect(state).to_contain_text("plant.csv was saved again")
    page.locator("#chooser").set_input_files(file)
    expect(tile(page, "Points")).to_have_text("10")
    expect(page.locator("#scored")).to_contain_text("values from 'b';")

    page.route("**/dashboard/score*", lambda route: route.abort())
    page.get_by_label("Sensitivity").select_option("high")
    expect(state).to_contain_text("the server does not answer")


def test_the_picker_offers_what_can_be_scored_and_scores_what_is_ticked(any_page, server):
    page, scored = any_page, any_page.locator("#scored")
    visit(page, server)
    header = "time,stream,load,mode,remark,empty,is_anomaly,open"
    drop(page, "plant.csv", table(header, "{t},pump,{v},{v},fine,,0,true"))
    expect(page.locator(".chip")).to_have_text(["load", "mode", "open"])
    page.get_by_role("checkbox", name="open").check()
    expect(scored).to_contain_text("values from 'load', 'mode', 'open';")

    page.get_by_text("Reading options").click()
    type_into(page, "Category column", "mode")  # It is scored, so it must not be there to untick.
    expect(page.locator(".chip")).to_have_text(["load", "open"])
    type_into(page, "Category column", "")
    expect(scored).to_contain_text("values from 'load', 'open';")
    expect(page.locator(".chip:has(:checked)")).to_have_text(["load", "open"])

    for name in ("load", "open"):
        page.get_by_role("checkbox", name=name).uncheck()
    page.get_by_label("Sensitivity").select_option("low")
    expect(page.locator("#upload-state")).to_contain_text("Tick at least one")
    expect(scored).to_be_empty()
    page.get_by_role("checkbox", name="mode").check()
    expect(scored).to_contain_text("values from 'mode';")


def test_a_stream_beyond_those_charted_is_found(any_page, server, tmp_path):
    page, names = any_page, [f"pump {number}" for number in range(report.MAX_CHARTS + 5)]
    rows = (f"{name},{t},{n}" for n, name in enumerate(names) for t in TIMES[:3])
    visit(page, server)
    drop(page, "pumps.csv", "\n".join(["stream,time,value", *rows]))
    page.locator("#scored").get_by_label("Search streams").fill("204 PUMP")
    page.locator("#scored .entry").click()
    expect(page.locator("#scored .detail h2")).to_have_text("pump 204")
    page.locator("#scored .u-over").first.hover()
    expect(page.locator("#scored .reading strong").first).to_have_text("204")

    with page.expect_download() as download:
        page.get_by_role("button", name="Download report").click()
    download.value.save_as(tmp_path / "report.html")
    with page.context.browser.new_page(viewport=page.viewport_size) as saved:
        saved.goto((tmp_path / "report.html").as_uri())
        saved.get_by_label("Search streams").fill("pump 204")
        expect(saved.locator(".entry")).to_contain_text("Too short to judge")
        saved.locator(".entry").click()
        expect(saved.locator(".uncharted")).to_contain_text("charts only the 200 streams")


def test_the_newest_request_wins(page, server):
    page.goto(server.url)
    with page.expect_request("**/dashboard/score*"):
        drop(page, "long.csv", "value\n" + "1\n2\n3\n" * 100_000)
    for level in ("low", "high"):
        page.get_by_label("Sensitivity").select_option(level)
    expect(page.locator("#scored .legend")).to_contain_text("Threshold 0.4")
    expect(page.locator("#upload-state")).to_be_hidden()


def test_an_abandoned_file_is_not_scored():
    turn = threading.Event()

    async def hung_up():
        # After the callbacks of this task, which abandon the file.
        asyncio.current_task().add_done_callback(lambda _: turn.set())

    async def abandon():
        uploads._scorer.submit(turn.wait, 60)  # Another file has the turn.
        upload = uploads.Upload("f", b"1\n2\n", ReadOptions(), "normal", "data")
        await uploads.score_upload(upload, Config(Path()), hung_up)

    with pytest.raises(Problem, match="nobody waits"), ThreadPoolExecutor() as beside_playwright:
        beside_playwright.submit(asyncio.run, abandon()).result()
