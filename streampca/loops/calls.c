/* Genotype calls have two bits each, and a row of them for each variant. A table holds the sum of
   four calls' factors for each of the 256 bytes, so that one addition does four products. */

#include "common.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "calls are read as little-endian words; the plain loops serve other machines"
#endif

#define LOW_BITS 0x5555555555555555
#define LANES(real) (64 / (count)sizeof(real))
#define EACH_LANE(real) _Pragma("omp simd") EACH(lane, LANES(real))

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
