"""What the data behind a model or statistics looked like, and how they were read."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.options import Reading
from streampca.storage import records
from streampca.storage.matrix.axes import Axes
from streampca.storage.matrix.samples import Samples
from streampca.types import DType


@dataclass(frozen=True)
class Schema:
    """New data are read in the same way, and held to the same features."""

    features: Axes
    reading: Reading
    dtype: DType  # of scores and reconstructions
    units: str = ""

    @classmethod
    def of(cls, samples: Samples) -> "Schema":
        return cls(samples.features, samples.reading, samples.score_dtype, samples.members[0].units)

    def fallback(self, label_names: tuple[str, ...]) -> Reading:
        """How to read new data. In a table, the same columns are features, and these are labels."""
        names = () if self.features.names is None else tuple(self.features.names)
        return replace(self.reading, label_names=label_names, feature_names=names)

    def to_tree(self) -> records.Tree:
        return {
            "features": records.axes_to_tree(self.features),
            "dataset": self.reading.dataset,
            "sample_axes": json.dumps(self.reading.sample_axes),
            "dtype": self.dtype.name,
            "units": self.units or None,
        }

    @classmethod
    def from_tree(cls, tree: Any) -> "Schema":
        axes = json.loads(tree["sample_axes"])
        reading = Reading(tree.get("dataset"), axes and tuple(axes))
        features = records.axes_from_tree(tree["features"])
        return cls(features, reading, np.dtype(tree["dtype"]), tree.get("units") or "")
