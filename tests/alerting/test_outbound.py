"""What receivers are sent, through which proxy and under which authority."""

import json
import shutil
import ssl
import subprocess

import httpx
import pytest

from colonnade.service.alerting import payloads
from colonnade.service.alerting.incidents import Incident
from colonnade.service.alerting.rules import RulesError
from colonnade.service.alerting.sections import Receiver
from colonnade.service.client.client import Client
from colonnade.service.outbound import proxy_for
from support.fleet import faulty, post, rules_file, scraped, times_until
from support.server import eventually, serving
from support.webhook import webhook

HOSTILE = 'a_b{x="<users/all> <!channel> @everyone [a](b) *c* & 1>0"}'


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("entry", "url", "is_direct"),
    [
        ("fd00::/8", "http://[fd00::1]:9093", True),
        ("fd00::/8", "http://a.example", False),
        ("10.0.0.0/8", "http://10.1.2.3", True),
        ("10.0.0.0/8", "http://[::1]", False),
        ("::1", "http://[::1]:80", True),
        ("[::1]:81", "http://[::1]:81", True),
        ("a.example", "https://b.a.example", True),
        ("*.A.example", "https://b.a.example", True),
        ("a.example", "https://ba.example", False),
        ("a.example:443", "https://a.example", True),
        ("a.example:443", "http://a.example", False),
        ("*", "http://a.example", True),
        (".", "http://a.example", False),
    ],
)
def test_no_proxy_takes_names_ports_and_ranges(monkeypatch, entry, url, is_direct):
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", f"other, {entry},")
    assert proxy_for(httpx.URL(url)) == (None if is_direct else "http://127.0.0.1:3128")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_notifications_pass_a_proxy_and_a_private_authority(tmp_path, monkeypatch, hook):
    key, certificate, token = (tmp_path / name for name in ("key.pem", "ca.pem", "token"))
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=a"
    own = "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate
    subprocess.run([*make.split(), *own], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    token.write_text("sesame\n")
    with webhook() as proxy, webhook(context) as private:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", f"fd00::/8,{hook.url.removeprefix('http://')}")
        trusting = {"ca_file": str(certificate), "credentials_file": str(token)}
        notify = [
            {"webhook": hook.url},
            {"webhook": f"{proxy.url}/through"},
            {"webhook": f"{private.url}/trusted", **trusting},
            {"webhook": f"{private.url}/untrusted"},
        ]
        with Client(hook.url) as client:
            client.request("POST", "/", json={"incidents": []})
        with serving(tmp_path, rules=rules_file(tmp_path, notify=notify)) as http:
            post(http, "a", times_until(1500), faulty(1500))
            for each in (hook, proxy, private):
                eventually(each.incidents)
            failures = "colonnade_delivery_failures_total"
            eventually(lambda: scraped(http, failures, receiver="webhook #4"))

            rules_file(tmp_path, notify=[{"webhook": private.url, "ca_file": str(token)}])
            assert "notify #1: cannot read `ca_file`" in http.post("/v1/rules/reload").text
            rules_file(tmp_path, notify=[{"webhook": hook.url, "credentials_file": f"{token}s"}])
            assert "notify #1: cannot read `credentials" in http.post("/v1/rules/reload").text
        assert {path for path, _ in proxy.attempts} == {f"{proxy.url}/through"}
        asked = {(path, headers["Authorization"]) for path, headers in private.attempts}
        assert asked == {("/trusted", "Bearer sesame")}


def test_a_proxy_that_cannot_be_used_stops_the_start(tmp_path, monkeypatch, hook):
    monkeypatch.setenv("HTTP_PROXY", hook.url.replace("http://", "ftp://me:secret@"))
    rules = rules_file(tmp_path, notify=[{"webhook": hook.url}])
    with pytest.raises(RulesError, match="HTTP_PROXY") as raised, serving(tmp_path, rules=rules):
        pass
    assert "secret" not in str(raised.value)


def message(url, streams, **keys):
    """Only made, and never sent."""
    news = [Incident(1, stream, "silence", 0, "silence") for stream in streams]
    return payloads.for_webhook(news, Receiver(webhook=url, **keys), "http://localhost/")


def test_each_chat_tool_gets_what_it_takes_and_labels_stay_text():
    slack = message("https://hooks.slack.com/services/x", [HOSTILE])
    assert list(slack) == ["text"] and "&lt;!channel&gt;" in slack["text"]
    assert message("https://discord.com/api/webhooks/1/x/slack", [HOSTILE]) == slack

    for keys in ({}, {"format": "text"}):
        google = message("https://chat.googleapis.com/v1/spaces/x", [HOSTILE], **keys)
        assert list(google) == ["text"] and "& 1>0" in google["text"] and "<" not in google["text"]

    discord = message("https://discord.com/api/webhooks/1/x", [HOSTILE])
    assert discord["allowed_mentions"] == {"parse": []}
    assert r"\[a\](b) \*c\*" in discord["content"] and "/#stream=a_b" in discord["content"]

    (attachment,) = message("https://a.webhook.office.com/x", [HOSTILE])["attachments"]
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    text, link = attachment["content"]["body"][0]["inlines"]
    assert HOSTILE in text["text"] and link["selectAction"]["url"].startswith("http://localhost/#")

    assert "incidents" in message("https://notdiscord.com/x", [HOSTILE])
    assert "incidents" in message("https://a.logic.azure.com/x", [HOSTILE], format="json")


@pytest.mark.parametrize("stream", ["a", "é_" * 680, '"' * 2048])
def test_a_storm_fits_each_tools_limit(stream):
    def of(form):
        return message("http://localhost", [stream] * 100, format=form)

    for text, most in (of("discord")["content"], 2000), (of("text")["text"], 4000):
        assert len(text) <= most and text.endswith(" more")
    card = json.dumps(of("teams"), ensure_ascii=False).encode()
    assert len(card) < 28_000 and b" more" in card
