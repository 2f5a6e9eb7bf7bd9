"""The leading components, drawn as suits the features: images, curves, or the top names."""

from collections.abc import Iterator

import numpy as np

from streampca.data.axes import Axes
from streampca.data.labels import Label
from streampca.model import Model
from streampca.reporting import figures, markup
from streampca.types import Array, Floats, ceil_div

_IMAGES, _OTHERS, _TOP_NAMES = 12, 6, 10
_SHORTEST_CURVE, _LONGEST_SIDE = 25, 400
_WIDEST_THUMBNAIL = 100  # pixels


def section(model: Model) -> str:
    if not model.explained_variance.any():
        return markup.section("Loadings", "No component has any variance.", "")
    features = model.description.features
    long_axes = [axis for axis, length in enumerate(features.shape) if length > 1]
    if len(long_axes) > 1:
        return _images(model, features, long_axes)
    if features.names is None and features.size >= _SHORTEST_CURVE:
        return _curves(model, features, long_axes[0])
    return _names(model, features)


def _leading(model: Model, most: int) -> Iterator[tuple[str, Floats]]:
    """Captions, and loadings with NaN for the features that were left out.

    An unresolved component points in an arbitrary direction, so it is not shown.
    """
    ratios = model.explained_variance_ratio[:most]
    for index, row in enumerate(model.kept_components[: np.count_nonzero(ratios)]):
        caption = f"PC {index + 1} <span>{ratios[index]:.2%}</span>"
        yield caption, model.preparation.widened(row, np.nan)


def _images(model: Model, features: Axes, long_axes: list[int]) -> str:
    """Features with more than two axes are cut along the two longest."""
    plane = sorted(sorted(long_axes, key=lambda axis: features.shape[axis])[-2:])
    others = [axis for axis in long_axes if axis not in plane]
    dims, (height, width) = features.dims_or("axis"), (features.shape[axis] for axis in plane)
    heights = _numbers(features, plane[0])
    is_upward = heights is not None and heights.values[0] < heights.values[-1]
    cells = []
    for caption, loadings in _leading(model, _IMAGES):
        slices = np.moveaxis(loadings.reshape(features.shape), plane, (-2, -1))
        slices = slices.reshape(-1, height, width)
        strongest = int(np.argmax(np.nansum(np.square(slices), axis=(1, 2))))
        place = np.unravel_index(strongest, [features.shape[a] for a in others]) if others else ()
        for axis, at in zip(others, place, strict=True):
            caption += f" <span>{markup.name(dims[axis])} #{at}</span>"
        picture = _shrunk(slices[strongest][:: -1 if is_upward else 1])
        url = figures.image(picture, float(np.nanmax(np.abs(picture))) or 1.0)
        shape = f"aspect-ratio:{np.clip(width / height, 0.5, 4):.3f}"
        cells.append(markup.figure(f'<img alt="Loadings" style="{shape}" src="{url}">', caption))
    note = "Red is positive and blue negative, each image on its own scale."
    if len(model.preparation.columns) < features.size:
        note += " Grey features were left out."
    if features.dims:
        down, across = (markup.name(dims[axis]) for axis in plane)
        note += f" {'Up' if is_upward else 'Down'}: {down}; across: {across}."
    note += " Each image is its component's strongest slice." * bool(others)
    kind = "three" if width > min(1.3 * height, _WIDEST_THUMBNAIL) else "six"
    return markup.section("Loadings", note, markup.grid(kind, cells))


def _shrunk(picture: Floats) -> Floats:
    """Each cell keeps its value of largest magnitude, so that one hot pixel still shows."""
    for axis, length in enumerate(picture.shape):
        starts = np.arange(0, length, ceil_div(length, _LONGEST_SIDE))
        low, high = (extreme.reduceat(picture, starts, axis) for extreme in (np.fmin, np.fmax))
        picture = np.where(high >= -low, high, low)
    return picture


def _curves(model: Model, features: Axes, axis: int) -> str:
    positions: Array = np.arange(features.size)
    along = "its number"
    if coordinate := _numbers(features, axis):
        positions, units = coordinate.values.astype(float), coordinate.attrs.get("units")
        along = markup.name(features.dims_or("axis")[axis] + (f" ({units})" if units else ""))
    cells = [
        markup.figure(figures.curve(positions, loadings), caption)
        for caption, loadings in _leading(model, _OTHERS)
    ]
    note = f"Each feature's loading, against {along}."
    return markup.section("Loadings", note, markup.grid("two", cells))


def _names(model: Model, features: Axes) -> str:
    names, columns, cells = features.names, model.preparation.columns, []
    for caption, loadings in _leading(model, _OTHERS):
        top = columns[np.argsort(-np.abs(loadings[columns]), kind="stable")[:_TOP_NAMES]]
        rows = [
            (
                f"feature {at}" if names is None else markup.name(names[at]),
                _bar(loadings[at] / abs(loadings[top[0]])),
                f"{loadings[at]:+.3f}".replace("-", "−"),
            )
            for at in top
        ]
        cells.append(markup.figure(markup.table("bars", rows), caption))
    note = "The features that weigh most in each component."
    return markup.section("Loadings", note, markup.grid("three", cells))


def _bar(share: float) -> str:
    colour = figures.RED if share > 0 else figures.BLUE
    return markup.bar((1 + min(share, 0)) / 2, abs(share) / 2, colour)


def _numbers(features: Axes, axis: int) -> Label | None:
    """The axis's own coordinate, if it runs one way, so that it can be plotted against."""
    coordinate = features.coords.get(features.dims[axis]) if features.dims else None
    if not coordinate or coordinate.values.ndim != 1 or coordinate.values.dtype.kind not in "iuf":
        return None
    steps = np.diff(coordinate.values.astype(float))
    return coordinate if (steps > 0).all() or (steps < 0).all() else None
