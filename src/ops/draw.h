/* Streams of random numbers that are the same on every machine. Any number starts one. */
#ifndef OPS_DRAW_H
#define OPS_DRAW_H

#include <math.h>
#include <stdint.h>

/* SplitMix64. */
static inline uint64_t draw_bits(uint64_t *stream)
{
    uint64_t bits = *stream += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* From 0 to below 1. */
static inline double draw_uniform(uint64_t *stream)
{
    return (double)(draw_bits(stream) >> 11) * 0x1p-53;
}

/* From the standard normal distribution. */
static inline double draw_normal(uint64_t *stream)
{
    double radius = sqrt(-2 * log1p(-draw_uniform(stream)));
    return radius * cos(2 * M_PI * draw_uniform(stream));
}

#endif
