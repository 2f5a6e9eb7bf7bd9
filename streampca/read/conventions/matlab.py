"""MATLAB 7.3. It stores by columns, so every array appears transposed, a sparse one too."""

from streampca.errors import InputError
from streampca.read.conventions.convention import Convention, SampleAxes, SparseForm
from streampca.types import ROWS


class Matlab(Convention):
    """A variable, or a field of a structure."""

    def applies(self) -> bool:
        return "MATLAB_class" in self.node.attrs

    def sparse_form(self) -> SparseForm | None:
        starts = self.container.node(f"{self.node.name}/jc")
        if "MATLAB_sparse" not in self.node.attrs or not (starts and starts.shape):
            return None
        shape = starts.shape[0] - 1, int(self.node.attrs["MATLAB_sparse"])
        return SparseForm(shape, ROWS, ("data", "ir", "jc"))

    def declared_axes(self, label: str) -> SampleAxes:
        """MATLAB's `pca` takes rows, and its stacks of images end in the samples."""
        shape = (self.shape() or ())[::-1]
        if len(shape) < 2:
            return None
        raise InputError(
            f"{label} is {' × '.join(map(str, shape))} in MATLAB, which stores axes in reverse; "
            f"if its rows are the samples, use --sample-axes {len(shape) - 1}, and if its last "
            "axis is, --sample-axes 0"
        )
