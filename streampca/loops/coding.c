/* Coding within a bound. `type` is that of the values, and `whole` that of the residuals. */

#include "common.h"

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
