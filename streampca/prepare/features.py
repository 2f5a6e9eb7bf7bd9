"""--features, and the preparation that the options give before any data are read."""

import numpy as np

from streampca.errors import InputError
from streampca.options import Preparing
from streampca.prepare.preparation import Preparation
from streampca.storage.matrix.axes import Axes
from streampca.storage.matrix.samples import Samples
from streampca.storage.side_arrays import read_feature_array
from streampca.types import Array, Indices


def asked_for(options: Preparing, samples: Samples) -> Preparation:
    features, first = samples.features, samples.members[0].home
    columns: Indices = np.arange(features.size)
    if options["features"] is not None:
        given = read_feature_array(options["features"], features, first, samples.storage_options)
        columns = _selected(given, features)
    return Preparation.of(options, features.size, columns)


def _selected(given: Array, features: Axes) -> Indices:
    size = features.size
    # HDF5 and NetCDF have no booleans, so a mask may come as ones among zeros or fill values.
    if given.dtype.kind == "f":
        given = np.nan_to_num(given)
    if given.dtype.kind == "b" or (given.size == size > 2 and np.isin(given, (0, 1)).all()):
        columns = np.flatnonzero(one_each(given, features, "entries in the feature mask"))
    elif given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= size):
        raise InputError(f"features must be a boolean mask, or indices from 0 to {size - 1}")
    elif len(columns := np.unique(given).astype(np.intp)) < given.size:
        raise InputError("the feature indices repeat; name each feature once, or give a mask")
    if not columns.size:
        raise InputError("the selection of features is empty")
    return columns


def one_each(values: Array, features: Axes, what: str) -> Array:
    fits = values.size == features.size and (
        values.ndim == 1
        or len(features.shape) == 1
        or values.squeeze().shape == tuple(n for n in features.shape if n != 1)
    )
    if not fits or values.dtype.kind not in "biuf":
        raise InputError(
            f"the {what} are {values.dtype} of shape {values.shape}; they must be numbers, one for "
            f"each feature, in the shape {features.shape}"
        )
    return values.ravel()
