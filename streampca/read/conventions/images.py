"""Images: the frames of a stack are its samples, and so are the pixels of a raster."""

from streampca.data.arrays import StoredArray
from streampca.data.source import Flattened, Source
from streampca.errors import InputError
from streampca.read.conventions.cf import Cf
from streampca.read.conventions.convention import SampleAxes
from streampca.read.formats.container import Container, Node
from streampca.read.formats.raster import Bands


class Frames(Cf):
    """A TIFF or MRC stack."""

    @staticmethod
    def main_array(container: Container, group: str) -> Node | None:
        if container.format != "TIFF" or not container.node("series_1"):
            return None
        series = [container.array_node(name) for name in container.children("")]
        listing = ", ".join(f"{node.name} {node.shape} {node.dtype}" for node in series[:6])
        raise InputError(
            f"{container} has frames of unequal size or encoding, or several series; choose with "
            f"--dataset from: {listing}"
        )

    def applies(self) -> bool:
        return self.container.format in ("TIFF", "MRC")

    def declared_axes(self, label: str) -> SampleAxes:
        """Time, or else every axis outside a frame. A lone frame, or volume of a stack, is one."""
        dims = self.node.dims or ()
        outer = tuple(dim for dim in dims[: dims.index("y")] if dim != "colour")
        if "time" in outer:
            return ("time",)
        if self.container.format == "MRC":
            return outer[:1]
        if "channel" in outer and outer[1:]:
            raise InputError(
                f"{label} has the axes {', '.join(dims)}, and none is time; say which are the "
                f"samples, as with --sample-axes {min({*outer} - {'channel'})}"
            )
        return outer


class Raster(Cf):
    """A GeoTIFF or ENVI cube."""

    gap_rule = "drop-samples"

    def applies(self) -> bool:
        return self.container.format in ("GeoTIFF", "ENVI")

    def declared_axes(self, label: str) -> SampleAxes:
        return "y", "x"

    def source(self, array: StoredArray, sample_axes: tuple[int, ...]) -> Source:
        """GDAL can put the bands last as it reads, which spares a transposition, or two."""
        if isinstance(array, Bands) and not array.are_last and sample_axes == (1, 2):
            return Flattened(array.by_pixel(), (0, 1))
        return super().source(array, sample_axes)
