"""The inner loops beside BLAS: compiled if the install had a C compiler, and otherwise plain."""

from typing import TYPE_CHECKING

from streampca.loops import plain

if TYPE_CHECKING:
    loops = plain
else:
    try:
        from streampca.loops import compiled as loops
    except ImportError:
        loops = plain

IS_COMPILED = loops is not plain
