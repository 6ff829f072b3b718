import pytest

from support.browser import NARROW, WIDE, chromium, watched_page
from support.dashboard import KEY, READ_KEY, path
from support.server import Server

RULES = """
rules:
  - {stream: 'silent*', silence_after: 1s}
  - {match: '{job="fleet"}', peers_across: [pod], settings: {warm_up: 3650d}}
"""


@pytest.fixture(scope="session")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    (rules := folder / "rules.yaml").write_text(RULES)
    keys = "--api-key", KEY, "--read-key", READ_KEY
    with Server(folder, *keys, "--rules", str(rules), "--max-streams", "250") as server:
        server.http.headers.encoding = "utf-8"
        server.http.headers["Authorization"] = f"Bearer {KEY}"
        yield server


@pytest.fixture
def server(running):
    """Emptied after each test, but for its events: give those a `match` that no other test has."""
    yield running
    for stream in running.http.get("/v1/streams").json()["streams"]:
        running.http.delete(path(stream["id"])).raise_for_status()
    for window in running.http.get("/v1/maintenance", params={"past": True}).json()["windows"]:
        running.http.delete(f"/v1/maintenance/{window['id']}").raise_for_status()


# Not for the session: Playwright keeps an event loop running, which other tests would trip over.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@pytest.fixture(params=[WIDE, NARROW], ids=["wide", "narrow"])
def any_page(browser, request):
    with watched_page(browser, request.param) as page:
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param["width"]
