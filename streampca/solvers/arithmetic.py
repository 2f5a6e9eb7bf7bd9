"""The precision that a solver works in, and the checks that float32 must pass on the way."""

from dataclasses import dataclass

import numpy as np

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
        moments = tally.moments
        if self.dtype == FLOAT32 and not np.isfinite(moments.squares).all():
            raise Imprecise  # even if it was insisted on
        self.vouch(precision.squares_in_range(moments.squares / max(1, moments.count)))
