/* A picture of FROM becomes one of TO, with a thread for each element of that. plumb/device.h
 * defines the sums, which come out as the host's do, bit for bit. */
#include "values.cuh"

template <class F> INLINE TO sampled(const sampling &along, u32 place, F read)
{
    if (!along.taps)
        return read(place);
    const tap *taps = along.taps + (u64)place * along.taps_each;
    if constexpr (same<TO, u8>) {
        i32 sum = 1 << (WEIGHT_BITS - 1);
        for (u32 k = 0; k < along.taps_each; k++)
            sum += read(taps[k].source) * taps[k].weight;
        return smaller(sum >> WEIGHT_BITS, 255);
    } else {
        float sum = times((float)read(taps->source), taps->share);
        for (u32 k = 1; k < along.taps_each; k++)
            sum = plus(sum, times((float)read(taps[k].source), taps[k].share));
        return sum;
    }
}

KERNEL(THREADS, redraw_arguments)
{
    u32 at = blockIdx.x * THREADS + threadIdx.x, pixels = p.height * p.width;
    u32 channel = p.planar ? at / pixels : at % p.channels;
    u32 pixel = p.planar ? at % pixels : at / p.channels, x = pixel % p.width, y = pixel / p.width;
    wait_for_previous();
    if (at >= pixels * p.channels)
        return;
    channel = p.swaps && channel < 3 ? 2 - channel : channel;
    const FROM *plane = (const FROM *)p.input + channel * p.channel_stride;
    auto across = [&](u32 row) {
        return sampled(p.across, x, [&](u32 column) {
            return (TO)plane[row * p.row_stride + column * p.column_stride];
        });
    };
    bool inside = x < p.across.count && y < p.down.count;
    ((TO *)p.output)[at] = inside ? sampled(p.down, y, across) : (TO)p.padding;
}
