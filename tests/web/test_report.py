"""The page of `colonnade score --report`, in Chromium."""

import csv
import io

import numpy as np
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from colonnade import Detector
from colonnade.service.cli.main import app
from colonnade.service.files.ordering import Stream
from colonnade.service.files.scoring import ScoredRun
from colonnade.service.query.chart import Chart
from colonnade.service.types.points import REASON_MEANINGS
from colonnade.service.web import report
from support.browser import HOSTILE, check_fits_a_phone, drag_across, eventually, pixels, tile
from support.tables import spiky, workbook

TIMES, VALUES = spiky()
CALM = spiky(at=len(TIMES))[1]
SPIKE = "3 Jan 2026, 18:40:00"


@pytest.fixture
def show(page, tmp_path):
    def show(header, rows, *flags, name="metric.csv"):
        """Opens the report of these rows, and returns the scored CSV's rows."""
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        out = tmp_path / "out.html"
        arguments = [tmp_path / name, "--device", "cpu", "--explain", "--report", out, *flags]
        result = CliRunner().invoke(app, ["score", *map(str, arguments)])
        assert result.exit_code == 0, result.stderr
        page.goto(out.as_uri())
        return list(csv.DictReader(io.StringIO(result.stdout)))

    return show


def test_it_shows_the_values_and_the_alerts_of_the_csv(page, show):
    rows = show(["time", "calm", "jumpy"], zip(TIMES, CALM, VALUES, strict=True))
    alerts = [row for row in rows if row["is_anomaly"] == "true"]
    expect(page.locator(".alerts tbody tr")).to_have_count(len(alerts))
    spike = page.locator(".alerts tbody tr", has_text=SPIKE)
    expect(spike).to_contain_text(f"jumpy: {REASON_MEANINGS[rows[800]['reason']]}")
    expect(page.get_by_text("values from 'calm', 'jumpy'")).to_be_visible()
    assert pixels(page, "accent") > 500
    assert pixels(page, "alert") > 20

    spike.click()
    expect(page.locator(".share").first).to_contain_text("jumpy")
    page.locator(".u-over").first.hover()
    expect(page.locator(".reading").last).to_contain_text("3 Jan 2026, 1")
    page.get_by_role("button", name="Reset zoom").click()
    drag_across(page, 0.01, 0.2)
    page.locator(".u-over").first.hover()
    expect(page.locator(".reading").first).to_contain_text("1 Jan 2026")
    check_fits_a_phone(page)


@pytest.mark.parametrize("cut", range(1, 8))
def test_an_alert_peaks_before_calm_or_the_next_alert(cut):
    scores = np.array([0.1, 0.5, np.nan, 0.8, 0.6, 0.7, 0.2, 0.9])
    rows, zeros = np.arange(8), np.zeros(8, np.uint8)
    columns = rows, scores[:, None], zeros, scores, scores, np.isin(rows, (1, 4)), scores >= 0.5
    columns += (zeros, scores, scores, scores)
    chart = Chart(stream := Stream("s", 8, ("value",), (), {}, True), 100, 100)
    for part in (slice(cut), slice(cut, None)):
        chart.add(ScoredRun(stream, *(column[part] for column in columns), None))
    assert [alert["peak"] for alert in chart.data()["alerts"]] == [0.8, 0.7]


def test_it_draws_the_labels_and_counts_them(page, show):
    labels = np.isin(np.arange(len(TIMES)), [*range(400, 430), *range(795, 830)]) * 1
    show(["time", "value", "bad"], zip(TIMES, VALUES, labels, strict=True), "--label-column", "bad")
    expect(tile(page, "Events found")).to_have_text("1 of 2")
    expect(page.locator(".evaluation h3")).to_contain_text("found 1 of 2 events, missed 1")
    expect(page.locator(".evaluation tr", has_text="0.5 (used)")).to_contain_text("25 min")
    expect(page.get_by_text("Labelled, missed")).to_be_visible()
    assert pixels(page, "added") > 50 and pixels(page, "warm") > 50
    check_fits_a_phone(page)


def test_names_stay_text(page, show):
    image = "<img src=x onerror=alert(2)>"
    names = {"calm <!--": CALM, HOSTILE: VALUES}
    rows = [(n, t, v) for n, values in names.items() for t, v in zip(TIMES, values, strict=True)]
    show(["stream", "time", image], rows, name=f"{image}{{0}}.csv")
    expect(page.locator(".entry .name")).to_have_text([HOSTILE, "calm <!--"])
    expect(page.locator("h2")).to_have_text(HOSTILE)
    expect(page.locator("figcaption").first).to_have_text(image)
    expect(page).to_have_title(f"{image}{{0}}.csv · Colonnade")
    expect(page.locator("img")).to_have_count(0)

    page.get_by_label("Search streams").fill("CALM")
    page.locator(".entry").click()
    expect(page.locator("h2")).to_have_text("calm <!--")


def test_it_prints_every_stream_and_every_alert(page, show):
    values = CALM.copy()
    values[300::20] += 100 * 1.3 ** np.arange(30)
    rows = [(n, t, v) for n in "abc" for t, v in zip(TIMES, values, strict=True)]
    scored = show(["stream", "time", "value"], rows, "--set", "hold_off=0")
    alerts = sum(row["is_anomaly"] == "true" for row in scored)
    page.emulate_media(media="print", color_scheme="dark")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator("h2:visible")).to_have_text(["a", "b", "c"])
    expect(page.locator("tbody tr:visible")).to_have_count(alerts)
    assert alerts > 45  # More than a list shows without scrolling.
    assert page.locator(".scroll:visible").first.evaluate("(e) => e.scrollHeight <= e.clientHeight")
    assert pixels(page, "accent") > 300
    assert page.evaluate("colour('card')") == "#fff"


def test_numbers_have_the_digits_that_tell_them_apart(page, show):
    values = 99.999 + (CALM - CALM.mean()) / CALM.std() * 1e-5
    values[800] = 99.9951
    show(["time", "value"], zip(TIMES, values, strict=True))
    expect(page.locator("tr", has_text=SPIKE).locator("td").nth(2)).to_have_text("99.9951")
    expect(page.locator("tr", has_text=SPIKE).locator("td").nth(3)).to_have_text("99.999")
    labels = page.evaluate("[[5e11, 5e11 + 250], [5e11, 5.5e11], [0, 0.25]].map(valueLabels)")
    assert labels == [["500,000,000,000", "500,000,000,250"], ["500B", "550B"], ["0", "0.25"]]
    labels = page.evaluate("timeLabels('UTC')(null, [79200, 82800, 86400], 0, 0, 3600)")
    assert labels == ["22:00\n1 Jan 1970", "23:00", "00:00\n2 Jan 1970"]
    labels = page.evaluate("timeLabels('UTC')(null, [82800, 86400], 0, 64, 3600)")
    assert labels == ["23:00", "00:00\n2 Jan 1970"]  # Two dates would overlap.


def test_a_category_alert_names_its_field(page, show):
    states = ["on fire" if row == 800 else "ok" for row in range(len(TIMES))]
    show(
        ["time", "load", "state"],
        zip(TIMES, CALM, states, strict=True),
        "--set",
        "categories=state",
        "--value-column",
        "load",
        "--value-column",
        "state",
    )
    expect(page.locator("tr", has_text=SPIKE)).to_contain_text("state: A category")


def test_any_of_many_fields_can_be_charted(page, show):
    show(["time", *"abcde"], ((t, 1, 2, 3, 4, 555) for t in TIMES[:9]))
    page.get_by_label("Field").first.select_option("e")
    page.locator(".u-over").first.hover()
    expect(page.locator(".reading").first).to_contain_text("555")
    drag_across(page, 0.2, 0.6)
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    page.locator(".u-over").first.dblclick()
    expect(page.get_by_role("button", name="Reset zoom")).to_be_hidden()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert set(page.locator(".paper figcaption").all_text_contents()) == {*"abcde", "Anomaly score"}


@pytest.mark.parametrize("cut", [1, 50, 51, 120])
def test_a_gap_breaks_the_line_and_a_slower_cadence_does_not(cut):
    seconds = np.r_[0:50, 900:1000, 1010:1070:10]
    ones, zeros = np.ones(len(seconds)), np.zeros(len(seconds), np.uint8)
    columns = seconds * 10**6, ones[:, None], zeros, ones, ones, zeros > 0, zeros > 0
    columns += (zeros, ones, ones, ones)
    chart = Chart(stream := Stream("s", len(seconds), ("value",), (), {}, True), 1000, 10_000)
    for part in (slice(cut), slice(cut, None)):
        chart.add(ScoredRun(stream, *(column[part] for column in columns), None))
    data = chart.data()
    points = zip(data["x"], data["fields"][0]["values"], strict=True)
    assert [x for x, value in points if value is None] == [474.5]
    assert data["x"] == sorted([*seconds, 474.5])


def test_a_long_stream_is_thinned_but_keeps_its_extremes(page, show, monkeypatch):
    monkeypatch.setattr(report, "_STREAM_POINTS", 300)
    values = VALUES.copy()
    values[41] = -7  # In the warm-up, so no alert keeps it.
    show(["value"], values[:, None])
    chart = page.evaluate("JSON.parse(byId('data').textContent).streams[0]")
    assert len(chart["x"]) < 350
    assert {-7, 500} <= set(chart["fields"][0]["values"])
    expect(page.locator(".alerts")).to_contain_text("row 801")
    expect(tile(page, "Points")).to_have_text("900")


@pytest.mark.parametrize(
    "values", [[5], [0] * 9, [1e308, -1e308, np.inf, 1e-308], [1e15, 1e15 + 0.125, np.nan]]
)
def test_a_short_stream_of_awkward_values_is_drawn(page, show, values):
    show(["time", "value"], zip(TIMES, values, strict=False))
    expect(page.get_by_text("Alerts start after")).to_be_visible()
    eventually(page, lambda: pixels(page, "accent"))


def test_a_report_leaves_out_the_common_folder(tmp_path):
    paths = [tmp_path / "private" / name for name in ("cpu.csv", "eu/cpu.csv")]
    paths[1].parent.mkdir(parents=True)
    paths[0].write_text("value\n1\n2\n")
    paths[1].write_text("stream,value\na/b,1\n")
    for chosen, names in (paths, ["cpu.csv", "eu/cpu.csv:a/b"]), (paths[:1], ["cpu.csv"]):
        arguments = [*chosen, "--device", "cpu", "--report", tmp_path / "out.html"]
        assert CliRunner().invoke(app, ["score", *map(str, arguments)]).exit_code == 0
        text = (tmp_path / "out.html").read_text()
        assert all(f'"id":"{name}"' in text for name in names)
        assert str(tmp_path) not in text


def test_a_report_of_several_workbooks_names_the_sheet_of_each(tmp_path):
    paths = [tmp_path / name for name in ("north.xlsx", "south.xlsx")]
    for path in paths:
        path.write_bytes(workbook(March=[("value",), (1,), (2,)]))
    arguments = [*paths, "--device", "cpu", "--report", tmp_path / "out.html"]
    assert CliRunner().invoke(app, ["score", *map(str, arguments)]).exit_code == 0
    text = (tmp_path / "out.html").read_text()
    assert all(f"{path.name}: sheet 'March'; 2 rows" in text for path in paths)


@pytest.mark.parametrize("values", [VALUES, {HOSTILE: VALUES, "state": ["ok"] * len(VALUES)}])
def test_a_notebook_shows_the_report_of_a_result(page, values):
    page.set_content(Detector(device="cpu").score(values, TIMES)._repr_html_())
    frame = page.frame_locator("iframe")
    expect(frame.locator(".alerts tbody tr", has_text=SPIKE)).to_be_visible()
    expect(frame.locator("figcaption")).to_have_count(2)
