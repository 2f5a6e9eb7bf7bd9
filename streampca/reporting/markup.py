"""Small pieces of HTML. Text from a user's file enters the page only through `text`."""

from collections.abc import Iterable
from html import escape

_LONGEST_NAME = 80


def text(value: object) -> str:
    """Escaped, and isolated so that a right-to-left name leaves its neighbours in order."""
    shown = "".join(c if c >= " " else repr(c)[1:-1] for c in str(value))
    return f"<bdi>{escape(shown)}</bdi>"


def name(value: object) -> str:
    whole = str(value)
    return text(whole if len(whole) <= _LONGEST_NAME else whole[: _LONGEST_NAME - 1] + "…")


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
