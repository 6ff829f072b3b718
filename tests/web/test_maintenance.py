"""Planning maintenance windows, and cancelling them."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from support.browser import HOSTILE, watched_page
from support.dashboard import enter, outage, press, send, windows


def test_a_window_is_planned_for_a_job_listed_and_cancelled(any_page, server):
    page, dialog = any_page, any_page.get_by_role("dialog")
    for stream in 'load{job="d\\"b"}', 'load{job="web"}':
        send(server, stream, outage(5))
    enter(page, server)
    page.get_by_role("link", name="Maintenance").click()
    press(page, "Plan maintenance…")
    page.get_by_label("Which streams").fill("bd")
    expect(dialog).to_contain_text("It covers no stream today")
    page.get_by_label("Which streams").fill('d"b')
    expect(dialog).to_contain_text("It covers 1 stream today")
    day = datetime.now(UTC) + timedelta(3)
    page.get_by_label("Starts").fill(f"{day:%F}T02:00")
    page.get_by_label("Lasts").fill("30")
    page.get_by_label("Repeats").select_option("Every day")
    page.get_by_label("Note").fill(HOSTILE)
    press(page, "Plan it")
    expect(dialog.get_by_role("alert")).to_contain_text("Repeats: it must be longer")
    dialog.get_by_label("Unit").select_option("minutes")
    press(page, "Plan it")
    in_force, coming = page.locator("#maintenance .windows").all()
    expect(coming).to_contain_text(f"02:30 · repeats every day · “{HOSTILE}”")
    (window,) = windows(server)
    assert (window["start"], window["end"]) == (f"{day:%F}T02:00:00Z", f"{day:%F}T02:30:00Z")

    press(page, "Plan maintenance…")
    dialog.locator("[name=kind]").select_option("A selector")
    page.get_by_label("Which streams").fill("{job=")
    expect(dialog.locator(".covered")).to_contain_text("Streams:")
    page.get_by_label("Which streams").fill('{job=~"w.*"}')
    press(page, "Plan it")
    expect(in_force).to_contain_text('{job=~"w.*"}Muted until')
    press(coming, "Cancel…")
    press(dialog, "Cancel the window")
    expect(coming).to_contain_text("No window is planned")
    assert [each["match"] for each in windows(server)] == ['{job=~"w.*"}']

    page.get_by_role("link", name="Incidents").click()
    expect(page.locator(".summary")).to_contain_text("2 groups: 1 not acknowledged, 1 muted")
    expect(page.locator(".entry").last).to_contain_text("muted")


def test_a_window_goes_by_the_browsers_clock(browser, server):
    year = datetime.now(UTC).year + 1
    with watched_page(browser, zone="Europe/Paris") as page:
        enter(page, server, view="maintenance")
        press(page, "Plan maintenance…")
        page.get_by_label("Which streams").fill("db")
        page.get_by_label("Starts").fill(f"{year}-02-01T02:00")
        page.get_by_label("Repeats").select_option("Every week")
        page.get_by_label("Last day").fill(f"{year}-07-01")
        press(page, "Plan it")
        expect(page.locator("#toast")).to_contain_text("02:00")
    (window,) = windows(server)
    assert window["time_zone"] == "Europe/Paris"
    assert window["start"] == f"{year}-02-01T01:00:00Z"
    assert window["until"] == f"{year}-07-01T22:00:00Z"
