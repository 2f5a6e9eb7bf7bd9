/* Products with a thin matrix, and the nearest centres that they show. */

#include "common.h"

#if defined(__x86_64__)
#include <immintrin.h>

/* BLAS first copies both operands into panels, which takes as long as a thin product does. With
   32 registers of 16 floats, they can be multiplied where they lie. */
#define WITH_AVX512 __attribute__((target("avx512f")))

enum { ROWS = 8, LINES = 3, LINE = 16, STRIP = LINES * LINE, AHEAD = 2 * STRIP, WIDE = 1024 };

typedef struct { const float *values; count row_step, column_step; } strided;

count can_multiply(void) { return __builtin_cpu_supports("avx512f") != 0; }

/* For up to ROWS rows and `lines` lines of the total, which stay in registers meanwhile. */
GENERIC WITH_AVX512 void add_block(int lines, strided a, count rows, count depth, const float *b,
                                   count columns, count width, float *total, int is_first) {
    __m512 sums[ROWS][LINES] = {0}, factors[LINES];
    __mmask16 masks[LINES];
    UNROLLED EACH(line, lines) masks[line] = (1 << LEAST(LINE, columns - LINE * line)) - 1;
    EACH(step, depth) {
        UNROLLED EACH(line, lines) {
            const float *from = b + step * width + LINE * line;
            factors[line] = _mm512_maskz_loadu_ps(masks[line], from);
            if (is_first) __builtin_prefetch(from + AHEAD, 0, 2);
        }
        UNROLLED EACH(row, ROWS) {
            count at = LEAST(row, rows - 1) * a.row_step + step * a.column_step;
            __m512 value = _mm512_set1_ps(a.values[at]);
            UNROLLED EACH(line, lines)
                sums[row][line] = _mm512_fmadd_ps(value, factors[line], sums[row][line]);
        }
    }
    UNROLLED EACH(row, ROWS) if (row < rows) UNROLLED EACH(line, lines) {
        float *to = total + row * width + LINE * line;
        __m512 sum = sums[row][line] + _mm512_maskz_loadu_ps(masks[line], to);
        _mm512_mask_storeu_ps(to, masks[line], sum);
        __builtin_prefetch(to + AHEAD, 1, 2);
    }
}

WITH_AVX512
void add_product(const float *a, count row_step, count column_step, count rows, const float *b,
                 count depth, count width, float *total) {
    count stretch = width > WIDE ? 32 : 512; /* each long row of b is a stream to fetch */
    for (count step = 0; step < depth; step += stretch)
        for (count column = 0; column < width; column += STRIP)
            for (count row = 0; row < rows; row += ROWS) {
                strided part = {a + row * row_step + step * column_step, row_step, column_step};
                count columns = width - column;
#define ADD_BLOCK(lines)                                                                           \
    add_block(lines, part, rows - row, LEAST(stretch, depth - step), b + step * width + column,    \
              columns, width, total + row * width + column, row == 0)
                if (columns > 2 * LINE) ADD_BLOCK(3);
                else if (columns > LINE) ADD_BLOCK(2);
                else ADD_BLOCK(1);
            }
}
#else
count can_multiply(void) { return 0; }
#endif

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
