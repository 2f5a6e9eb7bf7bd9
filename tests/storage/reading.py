"""What streampca makes of an input, before any arithmetic."""

import numpy as np
import scipy.sparse

import streampca
from streampca.types import Span


def values_of(data, **options):
    source = streampca.open_source(data, **options).source
    block = source.read_rows(Span(0, source.shape[0]))
    return block.toarray() if scipy.sparse.issparse(block) else np.asarray(block)


def labels_of(data, **options):
    """Of the samples and of the features."""
    samples = streampca.open_source(data, **options)
    coords = {name: label.loaded() for name, label in samples.labels.items()}
    return {name: c.values.tolist() for name, c in (coords | dict(samples.features.coords)).items()}
