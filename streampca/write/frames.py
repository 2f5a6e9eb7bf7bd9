"""AnnData's elements, as anndata would write them. Data frames go a piece at a time."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from streampca.data.axes import Axes
from streampca.data.labels import PIECE, Label
from streampca.files.location import natural_order
from streampca.read.conventions.convention import CELL_DIMS
from streampca.types import Array, Span
from streampca.write.hdf5 import TEXT

Series: TypeAlias = Any

_MOST_CATEGORIES = 2**16  # text with more values than this stays text


class Annotations(NamedTuple):
    """The labels of one axis, sorted into what `obs` or `var` holds."""

    length: int
    columns: Mapping[str, Label]
    names: Label | None  # the index
    index_name: str | None


def annotations(axes: Axes, labels: Mapping[str, Label], table: Mapping[str, Label]) -> Annotations:
    """From the coordinates of some axes, and the columns of the input's own table for them."""
    index, title = axes.index_in(labels), None
    if is_cells_or_genes(axes) and (index := labels.get(axes.dims_or("")[0])):
        title = index.attrs.get("long_name")
    others = {name: axes.flattened(label) for name, label in labels.items() if label is not index}
    more = {name: label for name, label in others.items() if name not in table}
    return Annotations(axes.size, {**table, **more}, index, title)


def is_cells_or_genes(axes: Axes) -> bool:
    return axes.dims is not None and len(axes.dims) == 1 and axes.dims[0] in CELL_DIMS


def write(group: Any, frames: Sequence[Annotations], later: Sequence[str]) -> None:
    """Frames one below another. The caller will add the columns `later`."""
    titles = {frame.index_name for frame in frames}
    title = (titles.pop() if len(titles) == 1 else None) or "_index"
    # pandas decides what each column becomes, from one made-up row of each frame.
    with warnings.catch_warnings(action="ignore"):
        rows = ({n: _example(c) for n, c in frame.columns.items()} for frame in frames)
        examples = pd.concat([pd.DataFrame(row, index=[0]) for row in rows])
    order = np.array([*examples.columns, *later], TEXT)
    mark(group, "dataframe").attrs.update({"_index": title, "column-order": order})

    length = sum(frame.length for frame in frames)
    names = (_names(frame, rows) for frame in frames for rows in _ranges(frame, frame.names))
    _write_arrays(group, {title: TEXT}, length, ((piece,) for piece in names))
    for name in examples.columns.drop(title, errors="ignore"):
        _write_column(group, name, frames, examples[name])


def write_elements(group: Any, elements: Mapping[str, Any]) -> None:
    """Write dictionaries, arrays, numbers and text into an HDF5 group, each under its name."""
    for name, element in elements.items():
        if isinstance(element, Mapping):
            write_elements(mark(group.create_group(name), "dict"), element)
        elif (values := np.asarray(element)).dtype.kind == "U":
            text = group.create_dataset(name, data=values.astype(object), dtype=TEXT)
            mark(text, "string-array" if values.ndim else "string")
        else:
            numbers = group.create_dataset(name, data=values)
            mark(numbers, "array" if values.ndim else "numeric-scalar")


def mark(item: Any, encoding: str) -> Any:
    version = "0.1.0" if encoding.startswith(("nullable", "anndata", "dict")) else "0.2.0"
    item.attrs.update({"encoding-type": encoding, "encoding-version": version})
    return item


def _write_column(group: Any, name: str, frames: Sequence[Annotations], example: Series) -> None:
    length, dtype = sum(frame.length for frame in frames), example.dtype
    pieces: Iterable[Series] = _pieces(frames, name)
    if pd.api.types.is_object_dtype(dtype) and pd.api.types.infer_dtype(example) == "boolean":
        dtype = pd.BooleanDtype()
    elif pd.api.types.is_string_dtype(dtype):
        dtype, pieces = _text_type(frames, name, example), map(_as_text, pieces)

    if isinstance(dtype, pd.CategoricalDtype):
        column = mark(group.create_group(name), "categorical")
        column.attrs["ordered"] = bool(dtype.ordered)
        categories = dtype.categories.to_numpy()
        _write_arrays(column, {"categories": categories.dtype}, len(categories), [(categories,)])
        codes = ((dtype.categories.get_indexer(piece),) for piece in pieces)
        _write_arrays(column, {"codes": pd.Categorical([], dtype=dtype).codes.dtype}, length, codes)
    elif isinstance(dtype, np.dtype):
        _write_arrays(group, {name: dtype}, length, ((piece.to_numpy(dtype),) for piece in pieces))
    else:
        stored = getattr(dtype, "numpy_dtype", TEXT)
        if stored.kind == "f":  # anndata has no nullable floats, and needs none
            floats = ((piece.astype(dtype).to_numpy(stored, na_value=np.nan),) for piece in pieces)
            _write_arrays(group, {name: stored}, length, floats)
            return
        kind = {"b": "boolean", "O": "string-array"}.get(stored.kind, "integer")
        column = mark(group.create_group(name), f"nullable-{kind}")
        blank = "" if stored.kind == "O" else stored.type(0)
        both = ((p.astype(dtype).to_numpy(stored, na_value=blank), p.isna()) for p in pieces)
        _write_arrays(column, {"values": stored, "mask": np.dtype(bool)}, length, both)


def _text_type(frames: Sequence[Annotations], name: str, example: Series) -> Any:
    """Categories, as anndata makes of text that repeats, and as gaps and mixed types need."""
    distinct: set[str] = set()
    is_plain = pd.api.types.infer_dtype(example) == "string" and not example.hasnans
    for piece in _pieces(frames, name):
        distinct.update(map(str, piece.dropna().unique()))
        is_plain &= not piece.hasnans
        if len(distinct) > _MOST_CATEGORIES:
            labels = [frame.columns.get(name) for frame in frames]
            is_whole = all(label and not label.may_have_gaps for label in labels)
            return np.dtype(object) if is_whole else pd.StringDtype("python")
    if is_plain and len(distinct) == sum(frame.length for frame in frames):
        return np.dtype(object)
    ordered = sorted(sorted(distinct), key=natural_order) if is_plain else sorted(distinct)
    return pd.CategoricalDtype(pd.Index(ordered, object))


def _write_arrays(
    group: Any, dtypes: dict[str, Any], length: int, pieces: Iterable[Sequence[Array]]
) -> None:
    """Each piece holds the next rows of all the arrays."""
    datasets, start = [], 0
    for name, dtype in dtypes.items():
        is_text = dtype.kind == "O"
        dataset = group.create_dataset(name, (length,), TEXT if is_text else dtype)
        datasets.append(mark(dataset, "string-array" if is_text else "array"))
    for piece in pieces:
        for dataset, values in zip(datasets, piece, strict=True):
            dataset[start : start + len(values)] = values
        start += len(piece[0])


def _ranges(frame: Annotations, label: Label | None) -> Iterable[Span]:
    return (rows for (rows,) in label.pieces()) if label else Span(0, frame.length).split(PIECE)


def _names(frame: Annotations, rows: Span) -> Array:
    found = frame.names.filled((rows,)) if frame.names else np.arange(*rows)
    return found if found.dtype == object else found.astype(str).astype(object)


def _pieces(frames: Sequence[Annotations], name: str) -> Iterator[Series]:
    """One column of all the frames, in pieces. A frame that lacks it gives gaps."""
    for frame in frames:
        label = frame.columns.get(name)
        for rows in _ranges(frame, label):
            yield _series(label, label.read((rows,))) if label else pd.Series([np.nan] * rows.size)


def _as_text(piece: Series) -> Series:
    return piece.astype(object).map(str, na_action="ignore").astype(object)


def _example(label: Label) -> Series:
    if label.categories is not None and label.categories.size:
        return _series(label, label.categories[:1])
    return _series(label, np.full(1, "" if label.is_text else 1, label.dtype))


def _series(label: Label, values: Array) -> Series:
    """Some values of a label as a series, of the dtype that anndata would give it."""
    series = pd.Series(np.asarray(values, label.dtype), dtype=label.dtype)
    if label.categories is not None:
        codes = pd.Index(label.categories).get_indexer(series)
        codes[np.ma.getmaskarray(values)] = -1
        return pd.Series(pd.Categorical.from_codes(codes, label.categories, label.is_ordered))
    if label.may_have_gaps:
        nullable = series if label.dtype.kind in "Of" else pd.Series(pd.array(series.to_numpy()))
        return nullable.mask(np.ma.getmaskarray(values))
    return series
