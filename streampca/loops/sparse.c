/* Sparse matrices are CSR, with sorted and distinct indices. */

#include "common.h"

#define CSR(name) double *name##data, int32_t *name##indices, int32_t *name##starts

/* `places` has each column's new number, or -1. Every entry is written, and only some are kept. */
void take_sparse(CSR(), count rows, const int32_t *places, CSR(new_)) {
    int32_t size = new_starts[0] = 0;
    for (count row = 0; row < rows; new_starts[++row] = size)
        for (int32_t at = starts[row], end = starts[row + 1]; at < end; at++) {
            int32_t place = places[indices[at]];
            new_data[size] = data[at], new_indices[size] = place;
            size += place >= 0;
        }
}

void add_row(CSR(), count rows, const double *terms, const int32_t *columns, count n_terms,
             CSR(new_)) {
    int32_t size = new_starts[0] = 0;
    for (count row = 0; row < rows; new_starts[++row] = size) {
        int32_t at = starts[row], end = starts[row + 1];
        for (count term = 0; term < n_terms; term++) {
            for (; at < end && indices[at] < columns[term]; at++, size++)
                new_data[size] = data[at], new_indices[size] = indices[at];
            double sum = terms[term];
            if (at < end && indices[at] == columns[term]) sum += data[at++];
            new_data[size] = sum, new_indices[size] = columns[term];
            size += sum != 0;
        }
        for (; at < end; at++, size++) new_data[size] = data[at], new_indices[size] = indices[at];
    }
}

void column_sums(CSR(), count rows, const double *weights, double (*sums)[3]) {
    for (count row = 0; row < rows; row++) {
        double weight = weights[row];
        for (int32_t at = starts[row], end = starts[row + 1]; at < end; at++) {
            double value = data[at], *own = sums[indices[at]];
            own[0] += weight, own[1] += weight * value, own[2] += weight * value * value;
        }
    }
}

/* Visiting the entries by column keeps the one row of the matrix being written in the L1 cache.
   `ends` has room for width + 1 zeros, and `runs` for each entry's place and its row's start. */
void add_pairs(CSR(), count rows, count width, double *matrix, int32_t *ends, int32_t (*runs)[2]) {
    for (int32_t at = 0; at < starts[rows]; at++) ends[indices[at] + 1]++;
    for (count column = 0; column < width; column++) ends[column + 1] += ends[column];
    for (count row = 0; row < rows; row++)
        for (int32_t at = starts[row]; at < starts[row + 1]; at++) {
            int32_t *run = runs[ends[indices[at]]++];
            run[0] = starts[row], run[1] = at;
        }
    count fetched = 0;
    for (int32_t slot = 0, size = starts[rows]; slot < size; slot++) {
        count at = runs[slot][0], last = runs[slot][1], column = indices[last];
        double *restrict target = matrix + column * width, value = data[last];

        /* Fetch the start of a later run, and a little more of the matrix's next row. */
        count ahead = runs[slot + 2 < size ? slot + 2 : slot][0];
        fetched = fetched + 16 > column ? 0 : fetched + 16;
        __builtin_prefetch(data + ahead), __builtin_prefetch(indices + ahead);
        if (column + 1 < width)
            for (int line = 0; line < 2; line++)
                __builtin_prefetch(target + width + fetched - 8 * line, 1);

        for (; at + 3 <= last; at += 4) { /* four different cells, so none waits for a store */
            double sums[4];
            for (int i = 0; i < 4; i++) sums[i] = target[indices[at + i]] + value * data[at + i];
            for (int i = 0; i < 4; i++) target[indices[at + i]] = sums[i];
        }
        for (; at <= last; at++) target[indices[at]] += value * data[at];
    }
}
