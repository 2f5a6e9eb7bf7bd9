"""VCF-Zarr: genotype calls, by variant, sample and ploidy."""

from dataclasses import replace

from streampca.read.conventions.cf import Cf
from streampca.read.conventions.convention import SampleAxes
from streampca.read.formats.container import Node

_MISSING, _PADDING = -1, -2


class VcfZarr(Cf):
    """Its specification gives the calls two negative codes, which no attribute declares."""

    def applies(self) -> bool:
        is_calls = self.node.name.rpartition("/")[2] == "call_genotype"
        return is_calls and self.node.dims == ("variants", "samples", "ploidy")

    def declared(self) -> Node:
        attrs = {**self.node.attrs, "missing_value": [_MISSING, _PADDING]}
        return replace(self.node, attrs=attrs, implied_fill=None)

    def declared_axes(self, label: str) -> SampleAxes:
        return ("samples",)
