"""Which stored values of an array are no data: as its file declares, or as the user says."""

from dataclasses import replace
from functools import partial

import numpy as np

from streampca.data.reading import Reading
from streampca.data.source import Screened, Source
from streampca.doubts import advice, doubt
from streampca.errors import InputError
from streampca.read.conventions import packing
from streampca.read.formats.container import Node
from streampca.types import Array, Mask


def as_declared(node: Node, reading: Reading) -> Node:
    """Without a fill value of zero that the user has said is no gap."""
    is_overruled = _fills_zeros(node) and "zero-fill" in reading.accept
    return replace(node, implied_fill=None) if is_overruled else node


def decoded(raw: Source, node: Node, label: str, reading: Reading) -> tuple[Source, list[str]]:
    """The values, with NaN in the gaps; and what an error about a gap should add."""
    if raw.is_sparse:
        if reading.nodata == 0:
            raise InputError(f"{label} is sparse, so --nodata 0 would need it dense; store it so")
        return (Screened(raw, partial(np.equal, reading.nodata)) if reading.nodata else raw), []

    notes = []
    if _fills_zeros(node) and reading.nodata != 0 and not reading.is_by_position:
        raw = Screened(raw, partial(_doubt_zeros, label), 0)
    elif (implied := packing.implied_fill(node)) and implied.advice:
        notes.append(implied.advice)
    source = packing.decoding(raw, node, reading.nodata)
    if (valid := packing.valid_range(node)) and "valid-range" not in reading.accept:
        source = Screened(source, valid)
        notes.append(f"a value outside its {valid.declared} is a gap; {advice('valid-range')}")
    return source, notes


def _fills_zeros(node: Node) -> bool:
    """Zarr 2 gives every array the fill value 0 unasked, and xarray reads that as a gap."""
    implied = packing.implied_fill(node)
    return implied is not None and implied.value == 0 and "scale_factor" not in node.attrs


def _doubt_zeros(label: str, values: Array) -> Mask:
    if not values.all():
        problem = f"{label} has zeros, and its Zarr fill_value is 0, so they may be gaps"
        doubt("zero-fill", (), problem, "if they are, use --nodata 0")
    return np.zeros(1, bool)
