"""What options name beside the data: masks, weights and lists of features."""

import csv
import difflib
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, KeysView, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from streampca.data import matching, naming
from streampca.data.arrays import StoredArray
from streampca.data.axes import Axes, stacked
from streampca.data.data import Data
from streampca.data.member import Member
from streampca.data.source import Flattened, Source, Stack
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.parsers import NAME_LISTS, file_of
from streampca.read import conventions
from streampca.read.conventions import packing
from streampca.read.conventions.stored_labels import check_numeric, label_array, stored_label
from streampca.read.formats.container import Container, Node, joined_path
from streampca.read.formats.places import Place, place_of
from streampca.types import Array, Indices, Mask

Options: TypeAlias = Mapping[str, Any] | None

_TITLE_WORD = (
    "gene|name|feature|symbol|var|variable|col|column|index|id|marker|ensembl|hgnc|"
    "highly|top|selected|my|list|of"
)
_TITLE = re.compile(rf"(?i)(({_TITLE_WORD})s?[\W_]*)+")
_NUMBER = re.compile(r"[+-]?[\d.]+([eE][+-]?\d+)?")


def read_feature_array(given: Any, features: Axes, first: Place | None, options: Options) -> Array:
    """An array, or the one that a DATASET names, spread over the features if its axes say how."""
    with _opened(given, first, options) as (container, name):
        values = stored_label(container, name, while_open=True).values
        data = conventions.followed_by(container, container.find(name) or Node(name))
        own = conventions.labelled(data, Axes(values.shape, data.dims()))
        label = f"{name} in {container}" if name else "the mask or array of weights"

    if not (features.variables and own.coords):
        return _spread(values, own, features, label)
    each = features.variables.items()
    return np.concatenate(
        [_spread(values, own, axes, f"{label}, for {name},").ravel() for name, axes in each]
    )


def _spread(values: Array, own: Axes, features: Axes, label: str) -> Array:
    found = _positions(own, features.whole) if features.whole else None
    if found is not None:
        found = found[features.positions]
    if found is None or (found < 0).any():
        found = _positions(own, features)
    if found is None and not own.coords:
        return values
    if found is None or (found < 0).any():
        dims = [*dict.fromkeys(d for d in own.dims or () if d in (features.dims or ()))]
        theirs = features.only([(features.dims or ()).index(d) for d in dims]) if dims else features
        raise InputError(f"{label} does not match the data: it has {own.difference(theirs)}")
    return np.asarray(values.ravel()[found].reshape(features.shape))


def _positions(own: Axes, features: Axes) -> Indices | None:
    """The position of each feature's value, in an array that may lack some of their axes."""
    dims, features = features.dims or (), replace(features, whole=None)
    if own.dims and not {*own.dims} <= {*dims}:  # a fixed field may have one time step
        own = own.squeezed
    if not (own.dims and {*own.dims} <= {*dims}):
        return matching.lookup(own, features)
    some = features.only([dims.index(dim) for dim in own.dims])
    found = matching.lookup(own, some)
    return None if found is None else features.spread(found.reshape(some.shape), own.dims).ravel()


def is_list_file(given: Any, samples: Data) -> bool:
    """Whether `features` names a text file of names, and not an array in the first input."""
    if not isinstance(given, str) or file_of(given):
        return False
    is_file = given.lower().endswith(NAME_LISTS) or os.path.isfile(given)
    return is_file and not _has_array(given, samples.home)


def _has_array(name: str, home: Place) -> bool:
    with home.open() as container:
        return any(map(container.find, (joined_path(home.path, name), name.strip("/"))))


def with_weights(samples: Data, given: Any) -> Data:
    """With the weights of --sample-weights, if it is given."""
    if given is None:
        return samples
    weights = _weights(given, samples.members, samples.storage_options)
    # Weights in memory are given afresh with each batch, and leaving them out is no slip.
    return replace(samples, weights=weights).describing(is_weighted=isinstance(given, str) or None)


def _weights(given: Any, members: Sequence[Member], options: Options) -> Source:
    """One column of weights. A plain name is looked up in every input, unless the first has all."""
    everything = stacked([member.samples for member in members])
    array, node = _stored(given, members[0].home, options)
    is_in_each = isinstance(given, str) and not file_of(given)
    if not is_in_each or len(members) == 1 or np.prod(array.shape) == everything.size:
        owner = members[0].label if isinstance(given, str) else "the inputs"
        return _as_column(array, node, everything, owner)
    parts = [_as_column(*_stored(given, m.home, options), m.samples, m.label) for m in members]
    return Stack(parts)


@contextmanager
def _opened(given: Any, home: Place | None, options: Options) -> Iterator[tuple[Container, str]]:
    """The container and the array of an object, or that NAME, FILE::PATH or FILE.npy stands for."""
    if not isinstance(given, str):
        home, name = place_of(given), ""
    else:
        file = file_of(given)
        name = given.removeprefix(file).removeprefix("::")
        home = place_of(Location.of(file, options)) if file else home
    if home is None:
        raise InputError(f"there is no input file to find {given!r} in; give it as FILE::PATH")
    with home.open() as container:
        near = joined_path(home.path, name)
        path = near if container.find(near) and not name.startswith("/") else name.strip("/")
        if container.location is None and not container.find(path):
            raise InputError(f"the input in memory has no {given!r}; give it as FILE::PATH")
        yield container, path


def _stored(given: Any, home: Place, options: Options) -> tuple[StoredArray, Node]:
    with _opened(given, home, options) as (container, name):
        node = container.node(name)
        is_coded = container.node(joined_path(name.rpartition("/")[0], "__categories"))
        if node and node.shape is not None and not is_coded:
            check_numeric(node, f"{name} in {container}" if name else "the array of sample weights")
            return container.array(name), node
        return label_array(container, [name], as_columns=False), Node(name)  # a table's column


def _as_column(array: StoredArray, node: Node, samples: Axes, owner: str) -> Source:
    order = tuple(range(len(array.shape)))
    if node.dims and sorted(node.dims) == sorted(samples.dims or ()):
        order = tuple(node.dims.index(dim) for dim in samples.dims or ())
    own = Axes(array.shape).only(order)
    if own.size != samples.size:
        raise InputError(
            f"there are {own.size:,} sample weights for {samples.size:,} samples in {owner}"
        )
    if not own.has_shape_of(samples):
        raise InputError(
            f"the sample weights have the shape {own.shape}, and the samples in {owner} "
            f"{samples.shape}; transpose the weights"
        )
    return packing.decoding(Flattened(array, order), node)


def named(names: Sequence[str], features: Axes, owner: str) -> Mask:
    """Every feature that has one of these names."""
    known = _known(features)
    if unknown := [name for name in names if name not in known]:
        more = f" (nor {len(unknown) - 1:,} more of them)" if unknown[1:] else ""
        raise InputError(
            f"{owner} names {unknown[0]!r}, and no feature is called that{more}; "
            f"{naming.hint(unknown[0], known)}"
        )
    wanted, every = set(names), np.asarray(features.names).tolist()
    return np.array([name in wanted for name in every], bool)


def read_names(file: Location, features: Axes) -> list[str]:
    """The names in a file: one on each line, all on one line, or in one column of a table."""
    with file.reading(), file.open() as opened:
        content = opened.read()
    known = _known(features)
    try:
        text = content.decode("utf-8-sig")
        if unicodedata.is_normalized("NFC", "\n".join(known)):  # an accent may be typed in two ways
            text = unicodedata.normalize("NFC", text)
        lines = [line.strip(" \xa0\x1a") for line in text.splitlines()]
        lines = [line for line in lines if line in known or not line.startswith("#")]
        cells = csv.reader((re.sub("[\t;]", ",", line) for line in lines), skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in cells if "".join(row).strip()]
    except (UnicodeError, csv.Error):
        raise InputError(f"{file} is not a list of names in UTF-8; save it as that") from None
    whole = [line.strip() for line in lines if line.strip()]
    columns = [*itertools.zip_longest(*rows, fillvalue="")]
    best = max([whole, *columns], key=lambda cells: len(known & {*cells}))
    if best is not whole and len(rows) == 1:
        return [*filter(None, rows[0])]
    words = (cell for row in rows for cell in row if not _NUMBER.fullmatch(cell))
    if best is not whole and (stray := min((known & {*words}) - {*best}, default="")):
        raise InputError(
            f"{file} names features in several columns, such as {stray!r}; put one on each line"
        )
    names = [*filter(None, best)]
    first = next((at for at, name in enumerate(best) if name in known), 0)
    if best is not whole and (headers := [at for at in range(first) if _heads_numbers(rows, at)]):
        return [*filter(None, best[headers[-1] + 1 :])]
    if names[1:] and names[0] not in known:
        if not _is_heading(names[0], whole[0], known):
            raise InputError(
                f"{file} names {names[0]!r}, and no feature is called that; if it is a heading, "
                f"remove it or put # before it; {naming.hint(names[0], known)}"
            )
        return names[1:]
    return names


def _heads_numbers(rows: Sequence[Sequence[str]], at: int) -> bool:
    """Whether this row of a table has a word above a column of numbers."""
    return any(
        top[:1].isalpha()
        and top.lower() not in ("na", "nan", "inf", "none", "null")
        and all(map(_NUMBER.fullmatch, below))
        for top, *below in zip(*rows[at:], strict=False)
    )


def _is_heading(name: str, line: str, known: Collection[str]) -> bool:
    """Whether the first line is certainly no name, not even a misspelt or an absent one."""
    # What R and pandas write above a column that has no name.
    if line.endswith('"x"') or (name == "0" and not any(map(str.isdigit, known))):
        return True
    return bool(_TITLE.fullmatch(name)) and not difflib.get_close_matches(name, known, 1, 0.9)


def _known(features: Axes) -> KeysView[str]:
    if features.names is None:
        raise InputError("the features have no names; choose them by a mask or by indices")
    return dict.fromkeys(features.names.tolist()).keys()
