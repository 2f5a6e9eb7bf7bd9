"""Small pieces of HTML. Text from a user's file enters the page only through `escaped`."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from html import escape

from streampca.types import Floats

_LONGEST_NAME = 48
# Control codes, the codes that override the direction of writing, and bytes that are not Unicode.
_UNSHOWABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(value: object) -> str:
    return escape(_UNSHOWABLE.sub(lambda found: repr(found[0])[1:-1], str(value)))


def text(value: object) -> str:
    """Escaped, and isolated so that a right-to-left name leaves its neighbours in order."""
    return f"<bdi>{escaped(value)}</bdi>"


def name(value: object) -> str:
    return names([value])[0]


def names(values: Iterable[object]) -> list[str]:
    """A long name is cut short, and shown whole when the pointer rests on it."""
    wholes = [*map(str, values)]
    return [
        text(whole) if short == whole else f'<bdi title="{escaped(whole)}">{escaped(short)}</bdi>'
        for short, whole in zip(shortened(wholes, _LONGEST_NAME), wholes, strict=True)
    ]


def shortened(wholes: Iterable[str], longest: int) -> list[str]:
    """Long names lose the start that they share, and then their middle, unless that is all that
    tells them apart."""
    wholes, short = [*wholes], {}
    long = {whole for whole in wholes if len(whole) > longest}
    shared = len(os.path.commonprefix([*long])) if len(long) > 1 else 0  # noqa: RUF071
    start = min(max(0, shared - longest // 4), min(map(len, long), default=0) - longest + 1)
    for whole in long:
        rest, half = f"…{whole[start:]}" if start else whole, longest // 2
        short[whole] = rest if len(rest) <= longest else f"{rest[:half]}…{rest[1 - half :]}"
    counts = Counter(short.values())
    return [short[whole] if counts[short.get(whole, "")] == 1 else whole for whole in wholes]


def width(value: str) -> int:
    """In Latin letters, roughly."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in value)


def number(value: float) -> str:
    """With three digits, or all those of its whole part."""
    digits = f"{value:,.0f}" if 999 < abs(value) < 1e7 else f"{value:#.3g}".rstrip(".")
    return digits.replace("-", "−") if value else "0"


def component(index: int, ratios: Floats) -> str:
    return f"PC {index + 1} <span>{ratios[index]:.2%}</span>"


def bar(share: float, colour: str) -> str:
    """From the middle of its cell, to the left for −1 and to the right for 1."""
    style = f"margin-left:{(1 + min(share, 0)) / 2:.1%};width:{abs(share) / 2:.1%}"
    return f'<div class="bar" style="{style};background:{colour}"></div>'


def shaded(correlation: float, colour: str) -> str:
    digits = f"{round(correlation, 2) + 0:.2f}".replace("-", "−")
    return f'<div style="background:{colour}">{digits}</div>'


def tag(short: str, whole: str, left: float, top: float) -> str:
    """A name over a plot, centred at these shares of its width and height."""
    style = f"left:{left:.1%};top:{top:.1%}"
    return f'<bdi class="tag" style="{style}" title="{escaped(whole)}">{escaped(short)}</bdi>'


def legend(entries: Iterable[tuple[str, str, int]]) -> str:
    """Colours, each with a name that is HTML already and with a count."""
    items = (
        f'<li><i style="background:{colour}"></i>{label} <span>({count:,})</span></li>'
        for colour, label, count in entries
    )
    return f'<ul class="legend">{"".join(items)}</ul>'


def scale(colours: Sequence[str], low: str, high: str, units: str = "") -> str:
    ramp = f'<i style="background:linear-gradient(to right,{",".join(colours)})"></i>'
    return f'<div class="scale">{text(low)}{ramp}{text(high)} {units and name(units)}</div>'


def plot(drawing: str, across: str, up: str) -> str:
    """With the titles of its sides."""
    titles = (
        f'<div class="{side}">{name(title)}</div>' if title else ""
        for side, title in (("across", across), ("up", up))
    )
    return f'<div class="plot"><div class="drawing">{drawing}</div>{"".join(titles)}</div>'


def details(summary: str, body: str, is_open: bool) -> str:
    return f"<details{' open' if is_open else ''}><summary>{summary}</summary>{body}</details>"


def note(body: str) -> str:
    return body and f'<p class="note">{body}</p>'


def section(heading: str, remark: str, body: str) -> str:
    return f"<section><h2>{heading}</h2>{note(remark)}{body}</section>"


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
