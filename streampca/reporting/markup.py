"""Small pieces of HTML. Text from a user's file enters the page only through `escaped`."""

import re
from collections.abc import Iterable
from html import escape

_LONGEST_NAME = 48
# Control codes, the codes that override the direction of writing, and bytes that are not Unicode.
_UNSHOWABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(value: object) -> str:
    return escape(_UNSHOWABLE.sub(lambda found: repr(found[0])[1:-1], str(value)))


def text(value: object) -> str:
    """Escaped, and isolated so that a right-to-left name leaves its neighbours in order."""
    return f"<bdi>{escaped(value)}</bdi>"


def name(value: object) -> str:
    """A long name is cut short, and shown whole when the pointer rests on it."""
    whole = str(value)
    if len(whole) <= _LONGEST_NAME:
        return text(whole)
    return f'<bdi title="{escaped(whole)}">{escaped(whole[: _LONGEST_NAME - 1])}…</bdi>'


def bar(start: float, length: float, colour: str) -> str:
    """Both as shares of the cell's width."""
    style = f"margin-left:{start:.1%};width:{length:.1%};background:{colour}"
    return f'<div class="bar" style="{style}"></div>'


def legend(entries: Iterable[tuple[str, str]]) -> str:
    """Colours, and the user's text for each."""
    items = (
        f'<li><i style="background:{colour}"></i>{name(text)}</li>' for colour, text in entries
    )
    return f'<ul class="legend">{"".join(items)}</ul>'


def section(heading: str, note: str, body: str) -> str:
    return f'<section><h2>{heading}</h2><p class="note">{note}</p>{body}</section>'


def grid(kind: str, cells: Iterable[str]) -> str:
    return f'<div class="grid {kind}">{"".join(cells)}</div>'


def figure(body: str, caption: str = "") -> str:
    return f"<figure>{caption and f'<figcaption>{caption}</figcaption>'}{body}</figure>"


def table(kind: str, rows: Iterable[Iterable[str]], head: Iterable[str] = ()) -> str:
    def row(cells: Iterable[str], tag: str) -> str:
        joined = "".join(f"<{tag}>{cell}</{tag}>" for cell in cells)
        return joined and f"<tr>{joined}</tr>"

    body = "".join(row(cells, "td") for cells in rows)
    return f'<table class="{kind}">{row(head, "th")}{body}</table>'
