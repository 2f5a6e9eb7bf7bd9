"""Rows of a regression's design matrix, which is mostly zeros."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from streampca.types import Csr, Floats, Indices, Mask


@dataclass(frozen=True)
class Design:
    """Each row has one entry for each term: the intercept, then groups and numbers."""

    names: tuple[str, ...]  # of the columns
    is_number: Mask  # for each term
    places: Indices  # rows × terms: the column of each entry
    values: Floats  # rows × terms

    def matrix(self) -> Csr:
        n_rows, n_terms = self.places.shape
        parts = self.values.ravel(), self.places.ravel(), np.arange(n_rows + 1) * n_terms
        return scipy.sparse.csr_array(parts, shape=(n_rows, len(self.names)))

    def fitted_at(self, coefficients: Floats, rows: Indices, columns: Indices) -> Floats:
        """These cells of `matrix() @ coefficients`."""
        fitted = np.zeros(len(rows))
        for places, values in zip(self.places.T, self.values.T, strict=True):
            fitted += values[rows] * coefficients[places[rows], columns]
        return fitted

    def reach(self, coefficients: Floats) -> Floats:
        """For each column of `matrix() @ coefficients`, a bound on its magnitude."""
        reach = np.zeros(coefficients.shape[1])
        for places, values in zip(self.places.T, self.values.T, strict=True):
            used = np.abs(coefficients[np.unique(places)])
            reach += used.max(axis=0, initial=0) * np.abs(values).max(initial=0)
        return reach

    def quadratic(self, form: Floats) -> Floats:
        """r · form · r for each row r."""
        entries = form[self.places[:, :, None], self.places[:, None, :]]
        return np.asarray(np.einsum("ij,ijk,ik->i", self.values, entries, self.values))
