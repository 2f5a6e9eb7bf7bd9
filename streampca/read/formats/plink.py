"""PLINK's .bed, a row of two-bit calls for each variant, with its lists of people and variants."""

import os
import sys
from collections.abc import Iterator

import numpy as np

from streampca.data.arrays import StoredArray
from streampca.data.variants import LABELS, VARIANT
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.read.formats.recipes import DATA, Recipes, contiguous, length_of
from streampca.types import Span, ceil_div

_HEADER_BYTES, _FIELDS = 3, 6
_TEXT_BYTES = 2**20  # parsed at a time
_VARIANTS_CHECKED = 200


def open_plink(location: Location) -> Recipes:
    stem = os.path.splitext(location.name)[0]
    fam, bim = location.sibling(f"{stem}.fam"), location.sibling(f"{stem}.bim")
    container = Recipes(location, "PLINK", {})
    n_people, n_variants = _add_people(container, fam), _add_variants(container, bim)
    shape, size = (n_variants, ceil_div(n_people, 4)), length_of(location)
    if size != (needed := _HEADER_BYTES + shape[0] * shape[1]):
        raise InputError(
            f"{location} has {size:,} bytes, but the {n_people:,} people in {fam.name} and the "
            f"{n_variants:,} variants in {bim.name} need {needed:,}; one of the three is "
            "truncated, or does not belong to the others"
        )
    calls = contiguous(location, shape, np.dtype(np.uint8), _HEADER_BYTES)
    if fault := _miscount(calls, n_people):
        raise InputError(f"{fam} does not fit {location.name}: it lists too {fault} people")
    container.add_array(DATA, (VARIANT, "byte"), calls)
    return container


def _add_people(container: Recipes, fam: Location) -> int:
    """Add the ids in a .fam file as labels, and count them. As bytes they take less memory."""
    pieces = [
        [np.array([s.encode() for s in words[at::_FIELDS]]) for at in (0, 1)]
        for words in _words(fam)
    ]
    for name, parts in zip(("FID", "IID"), zip(*pieces, strict=True), strict=True):
        values = np.concatenate([np.empty(0, "S2"), *parts])  # S1 would be NetCDF's characters
        container.add_label(name, ("IID",), values)
    return len(values)


def _add_variants(container: Recipes, bim: Location) -> int:
    pieces = []
    for words in _words(bim):
        chromosomes, ids, _, positions, *alleles = (words[at::_FIELDS] for at in range(_FIELDS))
        try:
            numbers = np.array([*map(int, positions)], np.int64)
        except ValueError as error:
            raise InputError(f"{bim} has a position that is no whole number: {error}") from None
        shared = [np.array([*map(sys.intern, each)], object) for each in (chromosomes, *alleles)]
        pieces.append((np.array(ids, object), shared[0], numbers, *shared[1:]))
    for name, parts in zip(LABELS, zip(*pieces, strict=True), strict=True):
        container.add_label(name, (VARIANT,), values := np.concatenate(parts))
    return len(values)


def _words(location: Location) -> Iterator[list[str]]:
    """The fields of some whole lines at a time."""
    is_empty, rest = True, b""
    with location.reading(), location.open() as file:
        while (more := file.read(_TEXT_BYTES)) or rest:
            text, _, rest = (rest + (more or b"\n")).rpartition(b"\n")
            lines = text.decode(errors="replace").split("\n")
            words = " ".join(lines).split()
            if len(words) != _FIELDS * len(lines):
                for line in lines:
                    if len(line.split()) not in (0, _FIELDS):
                        raise InputError(f"{location} has a line without six fields: {line!r:.80}")
            if words:
                is_empty = False
                yield words
    if is_empty:
        raise InputError(f"{location} is empty")


def _miscount(calls: StoredArray, n_people: int) -> str:
    """Whether a .fam has too "few" or too "many" lines, by less than the file's size would show.

    The spare bits of a row are zeros, which as a person would have one allele throughout.
    """
    rows = Span(0, min(_VARIANTS_CHECKED, calls.shape[0]))
    first = calls.read((rows, Span(0, 1)))
    last = calls.read((rows, Span(calls.shape[1] - 1, calls.shape[1])))
    from_last = last >> 2 * ((n_people - 1) % 4)
    spare = from_last >> 2
    if (spare != spare[0]).any():
        return "few"
    is_blank = not from_last.any() and np.count_nonzero(first & 3) > _VARIANTS_CHECKED // 4
    return "many" if is_blank and np.count_nonzero(first & 3) > rows.size // 2 else ""
