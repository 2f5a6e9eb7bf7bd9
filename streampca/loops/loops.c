/* The loops of plain.py that NumPy takes several trips through memory for. compiled.py checks the
   arguments and calls them through ctypes, which releases the GIL. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GLIBC__)
#define FOR_EACH_PROCESSOR __attribute__((target_clones("avx512f", "avx2", "default")))
#define FOR_COUNTING_BITS __attribute__((target_clones("popcnt", "default")))
#else
#define FOR_EACH_PROCESSOR
#define FOR_COUNTING_BITS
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
    switch (type) {
    case I8: ((int8_t *)values)[at] = value; break;
    case U8: ((uint8_t *)values)[at] = value; break;
    case I16: ((int16_t *)values)[at] = value; break;
    case U16: ((uint16_t *)values)[at] = value; break;
    case I32: ((int32_t *)values)[at] = value; break;
    case F32: ((float *)values)[at] = value; break;
    default: ((double *)values)[at] = value;
    }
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

/* Genotype calls have two bits each, and a row of them for each variant. A table holds the sum of
   four calls' factors for each of the 256 bytes, so that one addition does four products. */

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "calls are read as little-endian words; the plain loops serve other machines"
#endif

#define LOW_BITS 0x5555555555555555
#define EACH(at, length) for (count at = 0; at < (length); at++)
#define LANES(real) (64 / (count)sizeof(real))
#define EACH_LANE(real) _Pragma("omp simd") EACH(lane, LANES(real))
#define UNROLLED _Pragma("GCC unroll 16")
#define LEAST(a, b) ((a) < (b) ? (a) : (b))

/* As in compiled.py: a line is 64 bytes of factors, and `room` has TABLES * TABLE lines, and then
   a zero one for each sum. The spare line keeps the tables out of step in the cache. */
enum { TABLES = 8, TABLE = 257, FLUSH_BYTES = 256, FLUSH_VARIANTS = 2048 };

typedef uint64_t any_word __attribute__((aligned(1), may_alias));

/* Up to 8 bytes of a row of `size`, with zeros beyond its end. */
GENERIC uint64_t word_at(const uint8_t *row, count at, count size) {
    uint64_t bits = 0;
    if (at + 8 <= size) bits = *(const any_word *)(row + at);
    else EACH(byte, size - at) bits |= (uint64_t)row[at + byte] << 8 * byte;
    return bits;
}

FOR_COUNTING_BITS
void count_calls(const uint8_t *calls, count rows, count size, const uint8_t *mask,
                 int64_t (*counts)[4]) {
    EACH(row, rows) {
        int64_t low = 0, high = 0, both = 0;
        for (count at = 0; at < size; at += 8) {
            uint64_t bits = word_at(calls + row * size, at, size) & word_at(mask, at, size);
            low += __builtin_popcountll(bits & LOW_BITS);
            high += __builtin_popcountll(bits & ~LOW_BITS);
            both += __builtin_popcountll(bits & bits >> 1 & LOW_BITS);
        }
        counts[row][1] = low - both, counts[row][2] = high - both, counts[row][3] = both;
    }
}

/* Four rows with four people in a byte become bytes of four variants: `bytes[p]` for the people
   who were at place p. */
GENERIC void transpose_calls(const uint8_t *rows[4], count from, count size,
                             uint8_t bytes[4][FLUSH_BYTES]) {
    const uint8_t *a = rows[0] + from, *b = rows[1] + from, *c = rows[2] + from, *d = rows[3] + from;
    _Pragma("omp simd") EACH(at, size) {
        uint8_t even_ab = (a[at] & 0x33) | (b[at] << 2 & 0xcc);
        uint8_t odd_ab = (a[at] >> 2 & 0x33) | (b[at] & 0xcc);
        uint8_t even_cd = (c[at] & 0x33) | (d[at] << 2 & 0xcc);
        uint8_t odd_cd = (c[at] >> 2 & 0x33) | (d[at] & 0xcc);
        bytes[0][at] = (even_ab & 15) | even_cd << 4, bytes[2][at] = even_ab >> 4 | (even_cd & 240);
        bytes[1][at] = (odd_ab & 15) | odd_cd << 4, bytes[3][at] = odd_ab >> 4 | (odd_cd & 240);
    }
}

/* The missing calls in up to 64 words of a row. It returns a bit for each word that has some, as a
   branch for each word would often be mispredicted. */
GENERIC uint64_t find_gaps(const uint8_t *row, count size, uint64_t gaps[64]) {
    uint64_t words = 0;
    count whole = LEAST(64, size / 8);
    _Pragma("omp simd reduction(| : words)") EACH(word, whole) {
        uint64_t bits = ((const any_word *)row)[word];
        gaps[word] = bits & ~bits >> 1 & LOW_BITS;
        words |= (uint64_t)(gaps[word] != 0) << word;
    }
    if (whole == 64) return words;
    uint64_t bits = word_at(row, 8 * whole, size);
    gaps[whole] = bits & ~bits >> 1 & LOW_BITS;
    return words | (uint64_t)(gaps[whole] != 0) << whole;
}

#define CALL_LOOPS(real)                                                                           \
    typedef real real##_line[LANES(real)];                                                         \
                                                                                                   \
    /* `terms` has what each of a byte's four calls adds, by its code. */                          \
    GENERIC void tabulate_##real(real##_line terms[4][4], real##_line *table) {                    \
        real##_line low[16], high[16];                                                             \
        EACH(code, 16) EACH_LANE(real) {                                                           \
            low[code][lane] = terms[0][code & 3][lane] + terms[1][code >> 2][lane];                \
            high[code][lane] = terms[2][code & 3][lane] + terms[3][code >> 2][lane];               \
        }                                                                                          \
        EACH(upper, 16) UNROLLED EACH(code, 16) EACH_LANE(real)                                    \
            table[16 * upper + code][lane] = high[upper][lane] + low[code][lane];                  \
    }                                                                                              \
                                                                                                   \
    /* Adds a line from each of the eight tables. */                                               \
    GENERIC void look_up_##real(real##_line *tables, const count bytes[TABLES], real *sum) {       \
        const real *at[TABLES];                                                                    \
        UNROLLED EACH(table, TABLES) at[table] = tables[table * TABLE + bytes[table]];             \
        EACH_LANE(real)                                                                            \
            sum[lane] += (at[0][lane] + at[1][lane] + (at[2][lane] + at[3][lane])) +               \
                         (at[4][lane] + at[5][lane] + (at[6][lane] + at[7][lane]));                \
    }                                                                                              \
                                                                                                   \
    /* Short sums go on in float64. */                                                             \
    GENERIC void flush_##real(real##_line *sums, count rows, double *out, count width) {           \
        EACH(row, rows) EACH_LANE(real) {                                                          \
            out[row * width + lane] += sums[row][lane];                                            \
            sums[row][lane] = 0;                                                                   \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    /* For one line of each person's factors. Tables count a gap as 0, so gaps come last. */       \
    FOR_EACH_PROCESSOR                                                                             \
    void sum_people_##real(const uint8_t *calls, count rows, count size, const double *fills,      \
                           const real *factors, count width, real##_line *room, double *out) {     \
        real##_line *sums = room + TABLES * TABLE, terms[4][4] = {0};                              \
        for (count at = 0; at < size; at += TABLES) {                                              \
            EACH(table, TABLES) {                                                                  \
                EACH(place, 4) {                                                                   \
                    const real *own = factors + (4 * LEAST(at + table, size - 1) + place) * width; \
                    real sign = at + table < size;                                                 \
                    EACH_LANE(real) {                                                              \
                        terms[place][0][lane] = sign * own[lane];                                  \
                        terms[place][3][lane] = -sign * own[lane];                                 \
                    }                                                                              \
                }                                                                                  \
                tabulate_##real(terms, room + table * TABLE);                                      \
            }                                                                                      \
            EACH(row, rows) {                                                                      \
                uint64_t bits = word_at(calls + row * size, at, size);                             \
                __builtin_prefetch(calls + (row + 16) * size + at);                                \
                count bytes[TABLES];                                                               \
                UNROLLED EACH(table, TABLES) bytes[table] = bits >> 8 * table & 255;               \
                look_up_##real(room, bytes, sums[row]);                                            \
            }                                                                                      \
            if ((at + TABLES) % FLUSH_BYTES == 0) flush_##real(sums, rows, out, width);            \
        }                                                                                          \
        EACH(row, rows) {                                                                          \
            for (count at = 0; at < size; at += 8 * 64) {                                          \
                real##_line sum = {0};                                                             \
                uint64_t gaps[64], words = find_gaps(calls + row * size + at, size - at, gaps);    \
                for (; words; words &= words - 1) {                                                \
                    count word = __builtin_ctzll(words);                                           \
                    for (uint64_t bits = gaps[word]; bits; bits &= bits - 1) {                     \
                        count person = 4 * at + 32 * word + __builtin_ctzll(bits) / 2;             \
                        EACH_LANE(real) sum[lane] += factors[person * width + lane];               \
                    }                                                                              \
                }                                                                                  \
                EACH_LANE(real) sums[row][lane] += sum[lane] * (real)fills[row];                   \
            }                                                                                      \
        }                                                                                          \
        flush_##real(sums, rows, out, width);                                                      \
    }                                                                                              \
                                                                                                   \
    /* For one line of each variant's factors, and the first `length` bytes of each row. */        \
    FOR_EACH_PROCESSOR                                                                             \
    void sum_variants_##real(const uint8_t *calls, count rows, count size, count length,           \
                             const double (*values)[4], const real *factors, count width,          \
                             real##_line *room, double *out) {                                     \
        real##_line *sums = room + TABLES * TABLE, terms[4][4];                                    \
        uint8_t turned[TABLES][4][FLUSH_BYTES];                                                    \
        const uint8_t *starts[TABLES][4];                                                          \
        for (count first = 0; first < rows; first += 4 * TABLES) {                                 \
            EACH(table, TABLES) {                                                                  \
                EACH(place, 4) {                                                                   \
                    count wanted = first + 4 * table + place, row = LEAST(wanted, rows - 1);       \
                    starts[table][place] = calls + row * size;                                     \
                    EACH(code, 4) {                                                                \
                        real value = wanted < rows ? values[row][code] : 0;                        \
                        const real *own = factors + row * width;                                   \
                        EACH_LANE(real) terms[place][code][lane] = value * own[lane];              \
                    }                                                                              \
                }                                                                                  \
                tabulate_##real(terms, room + table * TABLE);                                      \
            }                                                                                      \
            for (count at = 0; at < length; at += FLUSH_BYTES) {                                   \
                count some = LEAST(FLUSH_BYTES, length - at);                                      \
                EACH(table, TABLES) transpose_calls(starts[table], at, some, turned[table]);       \
                EACH(byte, some) UNROLLED EACH(place, 4) {                                         \
                    count bytes[TABLES];                                                           \
                    UNROLLED EACH(table, TABLES) bytes[table] = turned[table][place][byte];        \
                    look_up_##real(room, bytes, sums[4 * (at + byte) + place]);                    \
                }                                                                                  \
            }                                                                                      \
            count done = first + 4 * TABLES;                                                       \
            if (done >= rows || done % FLUSH_VARIANTS == 0)                                        \
                flush_##real(sums, 4 * length, out, width);                                        \
        }                                                                                          \
    }

CALL_LOOPS(float)
CALL_LOOPS(double)

/* Each lane keeps the two least of its own values. */
#define LEAST_LANES 32
FOR_EACH_PROCESSOR
void least(const float *values, count rows, count width, int32_t *places, float *leads) {
    for (count row = 0; row < rows; row++, values += width) {
        float first[LEAST_LANES], second[LEAST_LANES], lowest = INFINITY, next = INFINITY;
        int32_t starts[LEAST_LANES], place = 0;
        for (int lane = 0; lane < LEAST_LANES; lane++)
            first[lane] = second[lane] = INFINITY, starts[lane] = 0;
        for (int32_t at = 0; at + LEAST_LANES <= width; at += LEAST_LANES) {
#pragma omp simd
            for (int lane = 0; lane < LEAST_LANES; lane++) {
                float value = values[at + lane], low = first[lane], high = value < low ? low : value;
                second[lane] = high < second[lane] ? high : second[lane];
                starts[lane] = value < low ? at : starts[lane];
                first[lane] = value < low ? value : low;
            }
        }
        for (int lane = 0, rest = width % LEAST_LANES; lane < LEAST_LANES + rest; lane++) {
            int is_lane = lane < LEAST_LANES;
            int32_t at = is_lane ? starts[lane] + lane : width - rest + lane - LEAST_LANES;
            float value = is_lane ? first[lane] : values[at], high = value < lowest ? lowest : value;
            next = high < next ? high : next;
            if (is_lane) next = second[lane] < next ? second[lane] : next;
            place = value < lowest ? at : place;
            lowest = value < lowest ? value : lowest;
        }
        places[row] = place, leads[row] = next - lowest;
    }
}

/* Coding within a bound. `type` is that of the values, and `whole` that of the residuals. */
typedef struct { double step, offset, low, high, is_whole; } quantizer;

#define CODED_CASE(type, loop, ...)                                                                \
    case type:                                                                                     \
        if (whole == I16) loop(I16, type, __VA_ARGS__);                                            \
        else loop(I32, type, __VA_ARGS__);                                                         \
        break;

GENERIC double predicted(double product, quantizer by) {
    double value = product * by.step + by.offset;
    return by.is_whole ? rint(value) : value;
}

GENERIC double rebuilt(double prediction, double steps, quantizer by) {
    double value = prediction + steps * by.step;
    value = value < by.low ? by.low : value;
    return value > by.high ? by.high : value;
}

GENERIC void rebuild_as(int whole, int type, const double *products, const void *residuals,
                        count size, quantizer by, void *out) {
#pragma omp simd
    EACH(at, size) {
        double steps = get_double(whole, residuals, at);
        put(type, out, at, rebuilt(predicted(products[at], by), steps, by));
    }
}

FOR_EACH_PROCESSOR
void rebuild(count whole, count type, const double *products, const void *residuals, count size,
             const quantizer *by, void *out) {
#define REBUILD(type) CODED_CASE(type, rebuild_as, products, residuals, size, *by, out)
    switch (type) {
        REBUILD(I8) REBUILD(U8) REBUILD(I16) REBUILD(U16) REBUILD(I32) REBUILD(F32) REBUILD(F64)
    }
}

/* The errors take the place of the products. */
GENERIC void quantize_as(int whole, int type, const double *values, double *products, count size,
                         quantizer by, void *residuals) {
#pragma omp simd
    EACH(at, size) {
        double prediction = predicted(products[at], by);
        double steps = rint((values[at] - prediction) / by.step);
        steps = fabs(steps) < (whole == I16 ? INT16_MAX : INT32_MAX) ? steps : 0;
        put(whole, residuals, at, steps);
        double value = rebuilt(prediction, steps, by);
        products[at] = fabs((type == F32 ? (float)value : value) - values[at]);
    }
}

/* Integers are rebuilt as whole numbers in their range, which their type holds as float64 does. */
FOR_EACH_PROCESSOR
void quantize(count whole, count type, const double *values, double *products, count size,
              const quantizer *by, void *residuals) {
#define QUANTIZE(type) CODED_CASE(type, quantize_as, values, products, size, *by, residuals)
    switch (type == F32 ? F32 : F64) { QUANTIZE(F32) QUANTIZE(F64) }
}
