/* The C files hold the loops of plain.py that NumPy takes several trips through memory for.
   compiled.py checks the arguments and calls them through ctypes, which releases the GIL. */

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

#define EACH(at, length) for (count at = 0; at < (length); at++)
#define UNROLLED _Pragma("GCC unroll 16")
#define LEAST(a, b) ((a) < (b) ? (a) : (b))

typedef ptrdiff_t count;
enum { I8, U8, I16, U16, I32, F16, F32, F64 }; /* as _TYPES in compiled.py */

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
