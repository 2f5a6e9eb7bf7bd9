"""Genotypes, from PLINK or VCF-Zarr: people are the samples, and a value counts one allele."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from streampca.data import arrays, variants
from streampca.data.arrays import ReadBox, StoredArray
from streampca.data.boxes import Shape
from streampca.data.calls import GAP, Calls
from streampca.data.description import Quantity
from streampca.data.labels import Label
from streampca.data.source import Source
from streampca.data.variants import VARIANT
from streampca.errors import InputError
from streampca.read.conventions.convention import Convention, SampleAxes
from streampca.read.conventions.stored_labels import stored_label
from streampca.read.formats.container import Container, Node
from streampca.read.formats.recipes import DATA
from streampca.types import FLOAT32, Array, Span, ceil_div

_PERSON = "IID"
_MISSING, _PADDING = -1, -2  # VCF-Zarr's codes, which no attribute declares
_PACKED_VALUES = 2**18  # at a time, which stay in the cache


class _Genotypes(Convention):
    """What both formats share. A file often has one chromosome, and so only some features."""

    splits_features = True

    def sample_axes(self, given: SampleAxes, remembered: SampleAxes, label: str) -> SampleAxes:
        if given not in (None, (_PERSON,), ("samples",), ((self.dims() or ()).index(_PERSON),)):
            raise InputError(f"the samples of {label} are its people; leave out --sample-axes")
        return (_PERSON,)

    def quantity(self) -> Quantity:
        return Quantity("genotype")

    def declared(self) -> Node:
        return Node(self.node.name, {}, self.shape(), FLOAT32)


class Plink(_Genotypes):
    """The counted allele is the first of the two in the .bim."""

    def applies(self) -> bool:
        return self.container.format == "PLINK" and self.node.name == DATA

    def dims(self) -> tuple[str, ...]:
        return _PERSON, VARIANT

    def shape(self) -> Shape:
        return tuple((self.container.array_node(dim).shape or ())[0] for dim in self.dims())

    def source(self, array: StoredArray, sample_axes: tuple[int, ...]) -> Source:
        return Calls.of(array, self.shape()[0])

    def computed_labels(self, dims: tuple[str, ...]) -> Mapping[str, Label]:
        if VARIANT in dims:
            return variants.labels_of(*map(self.container.values, variants.LABELS))
        return {name: stored_label(self.container, name, dims) for name in ("FID", _PERSON)}


class VcfZarr(_Genotypes):
    """A value counts the alleles that are not the reference. A haploid call counts twice."""

    @staticmethod
    def main_array(container: Container, group: str) -> Node | None:
        is_vcf = not group and "vcf_zarr_version" in container.attrs
        return container.node("call_genotype") if is_vcf else None

    def applies(self) -> bool:
        is_calls = self.node.name.rpartition("/")[2] == "call_genotype"
        return is_calls and self.node.dims == ("variants", "samples", "ploidy")

    def dims(self) -> tuple[str, ...]:
        return VARIANT, _PERSON

    def shape(self) -> Shape:
        return (self.node.shape or ())[:2]

    def source(self, array: StoredArray, sample_axes: tuple[int, ...]) -> Source:
        n_variants, n_people, ploidy = array.shape
        if ploidy > 2:
            raise InputError(
                f"{self.container} has calls of {ploidy} alleles, and at most two are read; store "
                "the counts of one allele as a plain array"
            )
        chunks = array.chunks[0], min(math.lcm(array.chunks[1], 4), n_people + 3) // 4
        packed = _Packed.like(
            array,
            shape=(n_variants, ceil_div(n_people, 4)),
            dtype=np.dtype(np.uint8),
            chunks=chunks,
            rate=array.rate / 8,
            scratch_bytes=array.scratch_bytes + 9 * math.prod(chunks) * array.dtype.itemsize,
            holes=None,
            alleles=replace(array, kept=None),
        )
        return Calls.of(packed, n_people)

    def computed_labels(self, dims: tuple[str, ...]) -> Mapping[str, Label]:
        if not self.container.node(
            self.node.neighbour("variant_allele" if VARIANT in dims else "sample_id")
        ):
            return {}
        if VARIANT not in dims:
            people = stored_label(self.container, self.node.neighbour("sample_id"), dims)
            return {
                "FID": Label.of(dims, np.broadcast_to(np.array("0", object), people.shape)),
                _PERSON: people,
            }
        has_ids = self.container.node(self.node.neighbour("variant_id"))
        ids = self._values("variant_id") if has_ids else np.full(self.shape()[0], ".", object)
        chromosomes = self._values("contig_id")[self._values("variant_contig")]
        alleles = self._values("variant_allele")
        others = np.array(
            [sys.intern(",".join(filter(None, row))) for row in alleles[:, 1:]], object
        )
        positions = self._values("variant_position").astype(np.int64)
        return variants.labels_of(ids, chromosomes, positions, others, alleles[:, 0].copy())

    def _values(self, name: str) -> Array:
        return self.container.values(self.node.neighbour(name))


@dataclass(frozen=True, kw_only=True)
class _Packed(StoredArray):
    """Variants × people × alleles, as PLINK's bytes."""

    alleles: StoredArray

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        def decode(corner: Shape, out: Array) -> None:
            n_variants, n_people, ploidy = self.alleles.shape
            rows = Span(corner[0], min(n_variants, corner[0] + out.shape[0]))
            people = Span(4 * corner[1], min(n_people, 4 * (corner[1] + out.shape[1])))
            alleles = np.empty((rows.size, people.size, ploidy), self.alleles.dtype)
            read((rows, people, Span(0, ploidy)), alleles)
            for some in Span(0, rows.size).split(max(1, _PACKED_VALUES // people.size)):
                codes = np.zeros((some.size, 4 * out.shape[1]), np.uint8)
                codes[:, : people.size] = _codes(alleles[some.slice])
                fours = codes.view("<u4")
                out[some.slice] = fours | fours >> 6 | fours >> 12 | fours >> 18

        with self.alleles.open() as read:
            yield arrays.chunk_reader(self, decode)


def _codes(alleles: Array) -> Array:
    """PLINK's code for each call, which is a gap if either allele is missing."""
    first, second = alleles[..., 0].copy(), alleles[..., -1].copy()
    np.copyto(second, first, where=second == _PADDING)
    is_reference = first == 0, second == 0
    codes = 2 * (is_reference[0] | is_reference[1]).view(np.uint8) + (
        is_reference[0] & is_reference[1]
    )
    np.copyto(codes, GAP, where=(first <= _MISSING) | (second <= _MISSING))
    return np.asarray(codes)
