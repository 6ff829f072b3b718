"""Debian's Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

HOSTILE = "<script>alert(1)</script>"
WIDE, NARROW = {"width": 1440, "height": 900}, {"width": 360, "height": 740}
_PATIENCE_MS = 60_000


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install chromium")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser
        browser.close()


@contextmanager
def watched_page(browser, viewport=WIDE, zone="UTC"):
    """Fails on a script error, a dialog, a breach of the page's policy or a foreign request."""
    page = browser.new_page(
        viewport=viewport, has_touch=viewport == NARROW, timezone_id=zone, reduced_motion="reduce"
    )
    page.set_default_timeout(_PATIENCE_MS)
    faults, origins = [], set()
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    page.on("request", lambda request: origins.add(request.url.split("/")[2]))
    try:
        yield page
    finally:
        page.close()
    assert not faults, faults
    assert len(origins) <= 1


def tile(page, label):
    return page.locator(".tile:visible", has=page.get_by_text(label, exact=True)).locator("strong")


def pixels(page, colour, within="body"):
    """How many of the first chart's pixels are close to one of the style sheet's colours."""
    return page.locator(f"{within} canvas:visible").first.evaluate(
        """async (canvas, name) => {
          // A chart that has just been shown or resized is drawn with the next frame.
          for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
          const wanted = colour(name).match(/\\w\\w/g).map((hex) => parseInt(hex, 16));
          const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
          const near = (at) => wanted.every((level, i) => Math.abs(data[at + i] - level) < 12);
          let count = 0;
          for (let at = 0; at < data.length; at += 4) count += data[at + 3] > 128 && near(at);
          return count;
        }""",
        colour,
    )


def faint_texts(page):
    """The visible texts whose contrast with what lies behind them is under WCAG's 4.5:1."""
    return page.evaluate(
        """() => {
          const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
          const luminance = (layers) => {
            for (pen.fillStyle of layers) pen.fillRect(0, 0, 1, 1);
            const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((level) => level / 255)
              .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
          };
          const behind = (node) =>
            node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : [];
          const hasText = (node) => node.matches("input:not([type=checkbox]), select")
            || [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
          const shown = [...document.querySelectorAll("body *")].filter(
            (node) => hasText(node) && node.checkVisibility({ opacityProperty: true }));
          return shown.flatMap((node) => {
            const part = node.matches(":placeholder-shown") ? "::placeholder" : null;
            const back = behind(node), ink = getComputedStyle(node, part).color;
            const ratio = luminance([...back, ink]) / luminance(back);
            const contrast = Math.max(ratio, 1 / ratio);
            return contrast < 4.5 ? [`${contrast.toFixed(2)} ${node.outerHTML.slice(0, 90)}`] : [];
          });
        }"""
    )


def drag_across(page, start, stop):
    """Over the first chart, between two shares of its width; on a phone, with a finger."""
    if page.evaluate("navigator.maxTouchPoints"):
        return touch(page, (start, stop))
    box = _chart_box(page)
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + stop * box["width"], box["y"] + 20, steps=2)
    page.mouse.up()


def touch(page, *fingers):
    """Each finger goes from one share of the first chart's width to another."""
    box, session = _chart_box(page), page.context.new_cdp_session(page)
    for kind, done in ("touchStart", 0), ("touchMove", 0.5), ("touchMove", 1):
        points = [
            {"id": n, "x": box["x"] + (a + done * (b - a)) * box["width"], "y": box["y"] + 20}
            for n, (a, b) in enumerate(fingers)
        ]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def _chart_box(page):
    chart = page.locator(".u-over:visible").first
    chart.evaluate("(chart) => chart.scrollIntoView({ block: 'center' })")
    return chart.bounding_box()


def check_fits_a_phone(page):
    page.set_viewport_size(NARROW)
    expect(page.locator("canvas:visible").first).to_be_visible()
    widths = "() => [...document.querySelectorAll('canvas')].map((each) => each.clientWidth)"
    eventually(page, lambda: 250 < max(page.evaluate(widths)) < NARROW["width"])
    assert page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]


def eventually(page, condition):
    """Playwright's own wait evaluates a string, which the pages' policy forbids."""
    for _ in range(_PATIENCE_MS // 50):
        if condition():
            return
        page.wait_for_timeout(50)
    raise AssertionError("the condition never held")
