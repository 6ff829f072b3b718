"""The API's own page. `page` fails on any request to another origin."""

from playwright.sync_api import expect

from support.server import Server


def test_the_first_example_succeeds_with_no_internet(page, tmp_path):
    with Server(tmp_path, "--max-streams", "8") as server:
        page.goto(f"{server.url}/docs")
        for route in page.locator(".opblock").first, page.locator(".opblock").nth(1):
            route.locator(".opblock-summary-control").click()
            route.get_by_role("button", name="Try it out").click()
            route.get_by_role("button", name="Execute").click()
            status = route.locator(".live-responses-table tbody .response-col_status")
            expect(status).to_have_text("200")
        assert server.http.get("/v1/streams").json()["total"] == 2
