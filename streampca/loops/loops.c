/* The loops of plain.py that NumPy takes several trips through memory for. compiled.py checks the
   arguments and calls them through ctypes, which releases the GIL. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__)
#define FOR_EACH_PROCESSOR __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_PROCESSOR
#endif

/* A loop is written once, and inlined wherever its types are constants. */
#define GENERIC static inline __attribute__((always_inline))

typedef ptrdiff_t count;
enum { I8, U8, I16, U16, I32, F16, F32, F64 }; /* as _TYPES in compiled.py */

#define CASE(type, loop, ...)                                                                      \
    case type:                                                                                     \
        if (out_type == F32) loop(type, F32, __VA_ARGS__);                                         \
        else loop(type, F64, __VA_ARGS__);                                                         \
        break;
#define WITH_TYPES(...)                                                                            \
    switch (type) {                                                                                \
        CASE(I8, __VA_ARGS__) CASE(U8, __VA_ARGS__) CASE(I16, __VA_ARGS__) CASE(U16, __VA_ARGS__)  \
        CASE(I32, __VA_ARGS__) CASE(F16, __VA_ARGS__) CASE(F32, __VA_ARGS__)                       \
        CASE(F64, __VA_ARGS__)                                                                     \
    }

typedef union { uint32_t bits; float value; } word;

/* Without a branch, so that it vectorises, and without subnormal operands, which are slow. */
GENERIC float from_half(uint32_t half) {
    uint32_t exponent = half & 0x7c00, tiny = -(exponent == 0), top = -(exponent == 0x7c00);
    word number = {((half & 0x7fff) << 13) + (112 << 23) + (tiny & 1 << 23) + (top & 112 << 23)};
    number.value -= (word){tiny & 113 << 23}.value;
    number.bits |= (half & 0x8000) << 16;
    return number.value;
}

GENERIC float get_float(int type, const void *values, count at) {
    switch (type) {
    case I8: return ((const int8_t *)values)[at];
    case U8: return ((const uint8_t *)values)[at];
    case I16: return ((const int16_t *)values)[at];
    case U16: return ((const uint16_t *)values)[at];
    case F16: return from_half(((const uint16_t *)values)[at]);
    default: return ((const float *)values)[at];
    }
}

GENERIC double get_double(int type, const void *values, count at) {
    if (type == I32) return ((const int32_t *)values)[at];
    return type == F64 ? ((const double *)values)[at] : get_float(type, values, at);
}

GENERIC void put(int type, void *values, count at, double value) {
    if (type == F32) ((float *)values)[at] = value;
    else ((double *)values)[at] = value;
}

typedef struct { double fill, scale, offset; } scaling;

GENERIC double unpacked(double stored, scaling by) {
    double value = stored * by.scale - (0 - by.offset); /* unlike adding zero, this keeps a sign */
    return stored == by.fill ? NAN : value;
}

GENERIC void unpack_as(int type, int out_type, const void *values, count size, scaling by,
                       void *out) {
#pragma omp simd
    for (count at = 0; at < size; at++)
        put(out_type, out, at, unpacked(get_double(type, values, at), by));
}

FOR_EACH_PROCESSOR
void unpack(count type, count out_type, const void *values, count size, const scaling *by,
            void *out) {
    WITH_TYPES(unpack_as, values, size, *by, out)
}

/* Several rows at once spare loads and stores of the sums. float32 does twice as many at a time,
   and with the shift in two parts, it too loses nothing to a large offset. */
#define SUBTRACT(together, real, value_at)                                                         \
    for (; row + together <= rows; row += together) {                                              \
        _Pragma("omp simd") for (count column = 0; column < width; column++) {                     \
            real high = shift[column], low = sizeof(real) < 8 ? shift[column] - high : 0;          \
            real sum = 0, square = 0;                                                              \
            _Pragma("GCC unroll 4") for (int step = 0; step < together; step++) {                  \
                count at = (row + step) * stride + column;                                         \
                real value = value_at - high - low;                                                \
                put(out_type, out, (row + step) * width + column, value);                          \
                sum += value, square += value * value;                                             \
            }                                                                                      \
            sums[column] += sum, sums[width + column] += square;                                   \
        }                                                                                          \
    }

GENERIC void subtract_as(int type, int out_type, const void *values, count rows, count stride,
                         count width, const scaling *packed, const double *shift, void *out,
                         double *sums) {
    count row = 0;
    scaling by = packed ? *packed : (scaling){NAN, 1, 0};
    if (packed) SUBTRACT(4, double, unpacked(get_double(type, values, at), by))
    else if (out_type == F32 && type != I32 && type != F64)
        SUBTRACT(4, float, get_float(type, values, at))
    else SUBTRACT(4, double, get_double(type, values, at))
    SUBTRACT(1, double, unpacked(get_double(type, values, at), by))
}

FOR_EACH_PROCESSOR
void subtract(count type, count out_type, const void *values, count rows, count stride, count width,
              const scaling *packed, const double *shift, void *out, double *sums) {
    WITH_TYPES(subtract_as, values, rows, stride, width, packed, shift, out, sums)
}

#define WITH_SIZE(loop, ...)                                                                       \
    switch (size) {                                                                                \
    case 1: loop(1, __VA_ARGS__); break;                                                           \
    case 2: loop(2, __VA_ARGS__); break;                                                           \
    case 4: loop(4, __VA_ARGS__); break;                                                           \
    case 8: loop(8, __VA_ARGS__); break;                                                           \
    default: loop(size, __VA_ARGS__);                                                              \
    }

/* A mask, such as the ocean's, keeps runs of columns, which move eight at a time. */
GENERIC void compact_as(count size, char *values, count rows, count width, const int64_t *columns,
                        count kept) {
    for (count row = 0; row < rows; row++) {
        char *from = values + row * width * size, *to = values + row * kept * size;
        count at = 0;
        for (; at + 8 <= kept; at += 8)
            if (columns[at + 7] - columns[at] == 7)
                memmove(to + at * size, from + columns[at] * size, 8 * size);
            else
                for (int i = 0; i < 8; i++)
                    memmove(to + (at + i) * size, from + columns[at + i] * size, size);
        for (; at < kept; at++) memmove(to + at * size, from + columns[at] * size, size);
    }
}

void compact(count size, char *values, count rows, count width, const int64_t *columns,
             count kept) {
    WITH_SIZE(compact_as, values, rows, width, columns, kept)
}

GENERIC void unshuffle_as(count size, const char *restrict planes, count length,
                          char *restrict out) {
    for (count at = 0; at < length; at++)
        for (count byte = 0; byte < size; byte++)
            out[at * size + byte] = planes[byte * length + at];
}

FOR_EACH_PROCESSOR
void unshuffle(count size, const char *planes, count length, char *out) {
    WITH_SIZE(unshuffle_as, planes, length, out)
}

GENERIC uint64_t bits_of(float value) {
    return (word){.value = value == value ? value + 0.0f : NAN}.bits;
}

GENERIC uint64_t folded(float low, float high) {
    uint64_t pair = bits_of(low) | bits_of(high) << 32;
    return pair + (pair >> 41);
}

FOR_EACH_PROCESSOR
void sum_bits(const float *values, count rows, count width, const uint64_t *factors,
              uint64_t *sums) {
    for (count row = 0; row < rows; row++, values += width) {
        uint64_t sum = width % 2 ? folded(values[width - 1], 0) * factors[width / 2] : 0;
        for (count at = 0; at < width / 2; at++)
            sum += folded(values[2 * at], values[2 * at + 1]) * factors[at];
        sums[row] = sum;
    }
}

/* Sparse matrices are CSR, with sorted and distinct indices. */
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
