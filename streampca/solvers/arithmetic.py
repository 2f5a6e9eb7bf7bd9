"""The precision that a solver works in, and the checks that float32 must pass on the way."""

from dataclasses import dataclass

from streampca.numerics import precision
from streampca.numerics.tally import Tally
from streampca.types import FLOAT32, DType

FLOAT32_DOUBT = "float32 products may not give these variances to 1e-5; leave --precision on auto"


class Imprecise(Exception):
    """float32 products cannot be trusted on these data."""


@dataclass
class Arithmetic:
    """A check that fails raises `Imprecise`, or if float32 was insisted on, leaves a doubt."""

    dtype: DType
    is_insisted: bool = False
    doubt: str = ""

    def vouch(self, accurate: bool) -> None:
        if self.dtype == FLOAT32 and not accurate:
            if not self.is_insisted:
                raise Imprecise
            self.doubt = FLOAT32_DOUBT

    def vouch_for_range(self, tally: Tally) -> None:
        variances = tally.moments.squares / max(1, tally.moments.count)
        largest = variances.max(initial=0, keepdims=True)
        if self.dtype == FLOAT32 and not (largest.all() and precision.squares_in_range(largest)):
            raise Imprecise  # even if it was insisted on, as the products may be infinite or zero
        self.vouch(precision.squares_in_range(variances))
