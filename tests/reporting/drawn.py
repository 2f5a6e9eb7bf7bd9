"""A page, with the matplotlib axes behind each of its plots, so that tests can read them back."""

import html
import re
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import streampca
from streampca.reporting import figures


class Part(NamedTuple):
    html: str
    every_plot: list

    def section(self, heading):
        (found,) = re.findall(f"<section><h2>{heading}</h2>.*?</section>", self.html, re.DOTALL)
        return self._replace(html=found)

    def each(self, tag):
        found = re.findall(f"<{tag}[ >].*?</{tag}>", self.html, re.DOTALL)
        return [self._replace(html=own) for own in found]

    @property
    def plots(self):
        return [self.every_plot[int(at)] for at in re.findall(r'<svg id="(\d+)">', self.html)]

    @property
    def text(self):
        plain = re.sub("<[^>]*>", " ", re.sub("</?(bdi|b)( [^>]*)?>", "", self.html))
        return " ".join(html.unescape(plain).split())

    @property
    def rows(self):
        """The cells of its tables, without their headings."""
        rows = ([cell.text for cell in row.each("td")] for row in self.each("tr"))
        return [row for row in rows if row]

    @property
    def columns(self):
        names = [cell.text for cell in self.each("th")]
        return dict(zip(names, map(list, zip(*self.rows, strict=True)), strict=True))

    @property
    def legend(self):
        found = re.findall(r'<li><i style="background:(#\w+)"></i>(.*?) <span>', self.html)
        return {self._replace(html=name).text: colour for colour, name in found}


def report(model, scores=None, **options):
    """The plots are kept instead of being turned into SVG, which is most of the time."""
    plots = []

    def keep(axes):
        plots.append(axes)
        return f'<svg id="{len(plots) - 1}"></svg>'

    with mock.patch.object(figures, "_svg", keep), tempfile.TemporaryDirectory() as folder:
        streampca.report(model, path := Path(folder) / "page.html", scores=scores, **options)
        return Part(path.read_text("utf-8"), plots)


def ticks(axis):
    return dict(
        zip((t.get_text() for t in axis.get_ticklabels()), axis.get_ticklocs(), strict=True)
    )


def colour_at(axes, x, y):
    colours, (left, right, bottom, top) = axes.images[0].get_array(), axes.images[0].get_extent()
    row, column = (
        np.array([(y - bottom) / (top - bottom), (x - left) / (right - left)]) * (colours.shape[:2])
    )
    return colours[int(row), int(column), :3]


def reddest(axes):
    """The coordinates of the middle of a picture's reddest pixels."""
    colours, (left, right, bottom, top) = axes.images[0].get_array(), axes.images[0].get_extent()
    redness = colours[..., 0] - colours[..., 2]
    row, column = (np.argwhere(redness == redness.max()).mean(axis=0) + 0.5) / redness.shape
    return left + column * (right - left), bottom + row * (top - bottom)


def curve(axes):
    """The places and values of a plot's main line."""
    return max((line.get_xydata() for line in axes.lines), key=len).T
