"""Labels by the names that users give them, and what to say when there is none."""

import difflib
import fnmatch
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streampca.data import dates, times
from streampca.data.axes import Axes
from streampca.data.labels import Label
from streampca.errors import InputError
from streampca.types import Array, Mask

INPUT = "input"  # the label that tells the samples of one input from those of the others
INPUT_ROW = "input_row"  # the label that has a selected sample's row in the stacked inputs
FEATURE = "feature"  # the label that has the names of the features, in any format

_LISTED = 12
_SYMBOLS = re.compile(r"(gene_?|hgnc_|mgi_)?symbols?|(gene|feature)_?names?", re.IGNORECASE)
_MOST_COUNTED = 10_000  # distinct values, as a label may have one for each sample


def labels_along(
    axes: Axes, coords: Mapping[str, Label], table: Mapping[str, Label]
) -> dict[str, Label]:
    """Coordinates, a table's columns and the parts of times, with a value for each position."""
    found = {
        name: label
        for name, label in coords.items()
        if name not in table or name in (axes.dims or ())
    }
    found |= {f"{axes.dims_or('')[0]}/{name}": column for name, column in table.items()}
    for name, label in coords.items():
        if label.is_time and name.removesuffix(times.MIDDLE) not in coords.keys() - {name}:
            found[name] = label = coords.get(name + times.MIDDLE, label)
            found |= {f"{name}.{part}": dates.part_of(label, part) for part in dates.PARTS}
    return {name: axes.flattened(label) for name, label in found.items()}


def symbols_in(table: Mapping[str, Label]) -> Array | None:
    """The column of a table of features that has the genes' symbols, if there is one."""
    found = (column for name, column in table.items() if _SYMBOLS.fullmatch(name))
    return next((column.values for column in found if column.is_text), None)


def shortest_parts(paths: Sequence[str]) -> list[str]:
    """Of each path, the fewest folders or names in a row that tell it from the others.

    An extension that all have is left off. Paths that cannot be told apart get their numbers.
    """
    split = [path.rstrip("/").split("/") for path in paths]
    while (
        len({suffix := posixpath.splitext(parts[-1])[1] for parts in split}) == 1
        and suffix[1:2].isalpha()
    ):
        split = [[*parts[:-1], parts[-1].removesuffix(suffix)] for parts in split]
    depth = max(map(len, split))
    for length in range(1, depth + 1):
        for skipped in range(depth - length + 1):  # at the end
            names = ["/".join(parts[: max(0, len(parts) - skipped)][-length:]) for parts in split]
            if len({*names} - {""}) == len(names):
                return names
    return [*map(str, range(len(paths)))]


def is_pattern(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def matches(pattern: str, values: Array) -> Mask:
    """Where text matches a pattern as a shell has them. Case matters."""
    match = re.compile(fnmatch.translate(pattern)).match
    return np.array([match(value) is not None for value in values], bool)


def resolve(name: str, known: Collection[str], owner: str) -> str:
    """The full name, for one that may lack its prefix."""
    found = [name] if name in known else [full for full in known if full.endswith(f"/{name}")]
    if len(found) > 1:
        raise InputError(f"the label {name!r} could be {' or '.join(found)}; give it in full")
    if not found:
        raise InputError(f"{owner} no label {name!r}; {hint(name, known)}")
    return found[0]


def hint(wanted: str, known: Collection[str]) -> str:
    """The nearest of the `known`, or else the first few."""
    spellings = {spelt.lower(): name for name in known for spelt in (name, name.split("/")[-1])}
    longer = [spelt for spelt in spellings if wanted and spelt.startswith(wanted.lower())]
    close = difflib.get_close_matches(wanted.lower(), spellings)
    nearest = [spellings[spelt] for spelt in [*sorted(longer, key=len)[:2], *close]]
    if nearest:
        return f"did you mean {' or '.join(map(repr, dict.fromkeys(nearest)))}?"
    more = f" and {len(known) - _LISTED:,} more" if len(known) > _LISTED else ""
    return f"there are {', '.join([*known][:_LISTED]) or 'none'}{more}"


def as_text(values: Array) -> list[str]:
    """Values as text. A whole number reads the same whether it is an integer or a float."""
    if values.dtype.kind == "f":
        return [str(value).removesuffix(".0") for value in values]
    return [*map(str, values.tolist())]


def survey(parts: Iterable[Label]) -> dict[str, Any]:
    """A label's `range`, or its `values` with their counts, commonest first."""
    counts, ends = Counter[str](), list[tuple[Any, str]]()
    for part in parts:
        label = dates.on_the_clock(part) if part.is_time else part
        for _, values, gaps in label.in_pieces():
            if label.dtype.kind not in "iuf":
                counts.update(as_text(values[~gaps]) if len(counts) < _MOST_COUNTED else ())
            elif not gaps.all():
                own = np.array([values[~gaps].min(), values[~gaps].max()])
                dated = [times.described(end, label.attrs) for end in own if part.is_time]
                texts = dated or as_text(own)
                ends = [*ends, *zip(own.tolist(), texts, strict=True)]
                ends = [min(ends), max(ends)]
    return {"range": [text for _, text in ends]} if ends else {"values": dict(counts.most_common())}
