/* Showing what a model or a data file holds, in the words that Polygraphy uses. */
#ifndef REPORT_INSPECT_H
#define REPORT_INSPECT_H

#include "format/tactics.h"
#include "report/page.h"
#include "verify/capability.h"

typedef struct {
    bool layers, attributes, weights;
} model_view;

plumb_error *inspect_model(const plumb_model *model, const model_view *view, page *out);

/* A table with a row for each node that is not supported. `saved` names each part's file, and may
 * be NULL. */
void capability_table(const capability *found, const char *const *saved, page *out);
/* `kinds` get the names of the weights that are dense, and of those that are sparse. */
plumb_error *inspect_sparsity(arena *pool, const plumb_model *model, page *out, name_list kinds[2]);
/* The lengths of Range and TopK that the data decides. */
plumb_error *inspect_unbounded_sizes(const plumb_model *model, page *out);

void inspect_engine(const engine_record *record, int verbosity, page *out);
void inspect_tactics(const tactic_replay *replay, page *out);

typedef LIST(tactic_replay) replay_list;

/* The good replays come first. `found` gets an entry for each tactic that is listed. */
plumb_error *inspect_tactic_differences(arena *pool, const replay_list sides[2], page *out,
                                        tactic_replay *found);

typedef struct {
    bool all_iterations, values, histogram;
    size_t edge_items; /* Shown at each end of a long axis. */
    size_t line_width;
} data_view;

plumb_error *inspect_data(const plumb_data *data, const data_view *view, page *out);

/* Nested lists, as NumPy prints them. */
plumb_error *show_values(const plumb_tensor *tensor, size_t indent, size_t edge_items,
                         size_t line_width, page *out);
/* "name [dtype=float32, shape=(2, 3)]". */
void add_tensor_label(buffer *out, const char *name, plumb_dtype dtype, int rank,
                      const int64_t *dims);

#endif
