"""HyperSpy: a signal's `data`, beside a group for each axis that says what it is."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from streampca.data.labels import Label
from streampca.read.conventions.convention import Convention, SampleAxes
from streampca.read.formats.container import Container, Node

_UNSET = "", "<undefined>", "_None_"


class HyperSpy(Convention):
    """A HyperSpy signal, whose navigation axes index the samples."""

    @staticmethod
    def main_array(container: Container, group: str) -> Node | None:
        if group or container.attrs.get("file_format") != "HyperSpy":
            return None
        signals = container.children("Experiments") if container.node("Experiments") else []
        return container.node(f"{signals[0]}/data") if len(signals) == 1 else None

    def applies(self) -> bool:
        return self.node.name.endswith("/data") and bool(self._axes)

    def dims(self) -> tuple[str, ...]:
        return tuple(self._axes)

    def declared_axes(self, label: str) -> SampleAxes:
        return tuple(dim for dim, axis in self._axes.items() if axis.attrs["navigate"])

    def computed_labels(self, dims: tuple[str, ...]) -> Mapping[str, Label]:
        """Each axis's calibration: its own values, or an offset and a scale."""
        found = {}
        for (dim, axis), length in zip(self._axes.items(), self.node.shape or (), strict=True):
            if dim not in dims:
                continue
            if uneven := self.container.node(f"{axis.name}/axis"):
                values = self.container.values(uneven.name)
            elif "axis" in axis.attrs:
                values = np.atleast_1d(axis.attrs["axis"])
            elif "scale" in axis.attrs:
                values = axis.attrs.get("offset", 0) + axis.attrs["scale"] * np.arange(length)
            else:
                continue
            units = str(axis.attrs.get("units") or "")
            attrs = {} if units in _UNSET else {"units": units}
            found[dim] = Label.of((dim,), values, attrs)
        return found

    @cached_property
    def _axes(self) -> dict[str, Node]:
        """By name, in the order of the data's. Empty unless every axis is described."""
        axes: dict[str, Node] = {}
        for number in range(len(self.node.shape or ())):
            axis = self.container.node(self.node.neighbour(f"axis-{number}"))
            if axis is None or "navigate" not in axis.attrs:
                return {}
            name = str(axis.attrs.get("name") or "").replace("/", "_")
            axes[f"axis_{number}" if name in _UNSET or name in axes else name] = axis
        return axes
