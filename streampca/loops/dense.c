/* Converting, centring, selecting and digesting dense rows. */

#include "common.h"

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
