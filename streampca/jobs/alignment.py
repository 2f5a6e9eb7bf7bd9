"""--align-to: the signs of an earlier model, for one that is fitted afresh."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data.axes import Axes
from streampca.data.description import Description, compare
from streampca.engine.run import Run
from streampca.model import Model, file

_CLOSE = 0.8  # the least cosine of a partner; below 0.71, another one could be closer


class Alignment:
    """Made before any work. The earlier model is read at once, so the output may replace it."""

    def __init__(self, run: Run, features: Axes) -> None:
        self._run, given = run, run.options["align_to"]
        self._earlier: Model | None = None
        if given is not None:
            is_held = isinstance(given, Model)
            self._earlier = given if is_held else Model(**file.read(run.locate(given)))
            name = "the model to align to" if is_held else f"{given}, the model to align to,"
            earlier = Description(self._earlier.description.features)  # signs outlast other units
            self._found = compare(earlier, Description(features), (name, "the data"), ())

    def applied(self, model: Model) -> tuple[Model, dict[str, Any]]:
        """With facts for the summary. Features that only one of the two has count as zeros."""
        if self._earlier is None:
            return model, {}
        found, spectrum = self._found[model.preparation.columns], model.spectrum
        earlier = self._earlier.components[:, np.maximum(found, 0)] * (found >= 0)
        earlier = earlier[: max(1, np.count_nonzero(self._earlier.explained_variance))]
        cosines = model.kept_components @ earlier.T
        partners = np.abs(cosines).argmax(axis=1)
        closest = cosines[np.arange(len(cosines)), partners]
        signs = np.where(closest < 0, -1, 1)
        if model.rotation is None:
            turned = replace(spectrum, components=spectrum.components * signs[:, None])
            model = replace(model, spectrum=turned)
        else:
            model = replace(model, rotation=model.rotation * signs)

        if (lone := np.flatnonzero((np.abs(closest) < _CLOSE) & (spectrum.variances > 0))).size:
            more = f" (nor do {lone.size - 1:,} more)" if lone.size > 1 else ""
            notice = (
                f"component {lone[0] + 1} has no close partner in the earlier model{more}: the "
                f"nearest has a cosine of {abs(closest[lone[0]]):.2f}, so its sign and meaning may "
                "have changed"
            )
            self._run.warn([notice])
        pairs = zip((partners + 1).tolist(), np.minimum(np.abs(closest), 1).tolist(), strict=True)
        facts = {"alignment": [{"component": number, "cosine": cosine} for number, cosine in pairs]}
        return model, facts
