/* PROGRAM on each element, with LANES of them for a thread. INPUTS lists number, type and lying. */
#include "values.cuh"

INLINE i64 offset_of(const walked &operand, const INDEX *places)
{
    i64 offset = 0;
    unrolled_for (int axis = 0; axis < AXES; axis++)
        offset += places[axis] * operand.strides[axis];
    return offset;
}

#define FETCH(n, type, lying) \
    auto lanes##n = load<type, LANES, lying>( \
        (const type *)p.inputs[n].data + offset_of(p.inputs[n], places), p.inputs[n].lane);
#define NAME_LANE(n, type, lying) auto v##n = widen(lanes##n.at[lane]);

KERNEL(THREADS, map_arguments)
{
    INDEX rest = (INDEX)blockIdx.x * THREADS + threadIdx.x, places[AXES];
    bool inside = rest < p.count;
    let_next_start();
    unrolled_for (int axis = 0; axis < AXES; axis++) {
        places[axis] = axis + 1 < AXES ? rest % (INDEX)p.dims[axis] : rest;
        rest /= (INDEX)p.dims[axis];
    }
    wait_for_previous();
    if (!inside)
        return;
    INPUTS(FETCH)
    lanes<OUTPUT, LANES> results;
    unrolled_for (int lane = 0; lane < LANES; lane++) {
#ifdef PROGRAM
        INPUTS(NAME_LANE)
        PROGRAM
        results.at[lane] = narrow<OUTPUT>(result);
#else
        results.at[lane] = lanes0.at[lane];
#endif
    }
    store<OUTPUT_LYING>((OUTPUT *)p.output.data + offset_of(p.output, places), results,
                        p.output.lane);
}
