"""News as a chat message, in the form that each tool takes. Users' text stays text in all."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

MOST_ENTRIES = 10
# In bytes. Slack cuts a message at 4,000 characters, and Discord refuses one of over 2,000.
TEXT_BYTES, DISCORD_BYTES = 3960, 1960
_DISCORD_NO_PREVIEWS = 1 << 2
_MARKDOWN = re.compile(r"[\\*_~`|<>\[\]#]")


class Entry(NamedTuple):
    """What a message says of one incident or group."""

    headline: str
    link: str | None
    details: Sequence[str]

    def text(self, escape: Callable[[str], str]) -> str:
        first = " ".join(filter(None, [escape(self.headline), self.link]))
        return "\n".join([first, *map(escape, self.details)])


def plain(entries: Sequence[Entry], total: int) -> str:
    """With Slack's escapes, or it would take <!channel> in a label for a command."""
    return "\n".join([*(one.text(_for_slack) for one in entries), *_more(total - len(entries))])


def message(form: str, entries: Sequence[Entry], total: int) -> dict[str, Any]:
    """`entries` are the first of `total`."""
    if form == "teams":
        return _card(entries, total)
    if form == "discord":
        return {
            "content": _fitted(entries, total, _for_discord, DISCORD_BYTES),
            "allowed_mentions": {"parse": []},
            "flags": _DISCORD_NO_PREVIEWS,
        }
    escape = _for_google_chat if form == "google_chat" else _for_slack
    return {"text": _fitted(entries, total, escape, TEXT_BYTES)}


def _for_slack(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _for_google_chat(text: str) -> str:
    """It has no escape, so a look-alike keeps <users/all> from calling everyone."""
    return text.replace("<", "＜")


def _for_discord(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def _fitted(entries: Sequence[Entry], total: int, escape: Callable[[str], str], size: int) -> str:
    texts = [one.text(escape) for one in entries]
    while len(texts) > 1 and len("\n".join(texts).encode()) > size:
        texts.pop()
    return "\n".join([_cut(texts[0], size), *texts[1:], *_more(total - len(texts))])


def _card(entries: Sequence[Entry], total: int) -> dict[str, Any]:
    """An Adaptive Card, of at most 28 kB. Its text runs, unlike its text blocks, take no markup."""

    def paragraph(text: str, link: str | None = None) -> dict[str, Any]:
        runs: list[dict[str, Any]] = [{"type": "TextRun", "text": text}]
        if link:
            action = {"type": "Action.OpenUrl", "url": link}
            runs.append({"type": "TextRun", "text": " Open", "selectAction": action})
        return {"type": "RichTextBlock", "inlines": runs}

    body, room, shown = list[dict[str, Any]](), 2 * TEXT_BYTES, 0
    for one in entries:
        lines = [_cut(line, TEXT_BYTES // 2) for line in (one.headline, *one.details)]
        room -= len("".join([*lines, one.link or ""]).encode())
        if room < 0 and shown:
            break
        body += [paragraph(lines[0], one.link), *map(paragraph, lines[1:])]
        shown += 1
    body += map(paragraph, _more(total - shown))
    card = {"type": "AdaptiveCard", "version": "1.2", "body": body, "msteams": {"width": "Full"}}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def _more(count: int) -> list[str]:
    return [f"and {count} more"] if count else []
