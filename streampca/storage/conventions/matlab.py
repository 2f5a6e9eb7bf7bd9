"""MATLAB 7.3. It stores by columns, so every array appears transposed, a sparse one too."""

from streampca.storage.conventions.convention import Convention, SparseForm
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

    def axes_notices(self, features: tuple[str, ...], label: str) -> tuple[str, ...]:
        shape = (self.shape() or ())[::-1]
        return (
            f"{label} is {' × '.join(map(str, shape))} in MATLAB, and its last axis became the "
            f"samples; to take its rows, use --sample-axes {len(shape) - 1}",
        )
