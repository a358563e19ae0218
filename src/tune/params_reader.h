/* What the files that read the parameters share. */
#ifndef TUNE_PARAMS_READER_H
#define TUNE_PARAMS_READER_H

#include "format/tree.h"
#include "tune/params.h"

/* The most numbers in a list, and the most variants of a model. */
enum { MOST_LEVELS = 4096, MOST_VARIANTS = 4096 };

/* A bound on every model, or 0. */
typedef struct {
    double bound;
    bool is_setting;
} shorthand;

typedef struct {
    arena *pool;
    tune_params params;
    bool in_settings; /* The file has been read. */
    const char *checkpoints;
    name_list cpu_only_steps;
    shorthand latency_budget, min_throughput;
    bool says_together;
} params_reader;

/* `field` is where the key's row points. The value is never null. */
typedef plumb_error *value_reader(params_reader *r, const json *value, void *field);

/* A table ends with a row that has no name. */
typedef struct {
    const char *name;
    value_reader *read; /* NULL for a key that does not act. */
    size_t offset;
    const char *why; /* It does not, with what to do instead. */
    enum { VALUE_SCALAR, VALUE_BOOLEAN, VALUE_MAPPING } value_kind;
    enum { KEY_ACTS, KEY_IGNORED, KEY_REFUSED } effect;
} params_key;

#define ACTS(type, name, member, read) {name, read, offsetof(type, member)}
#define ACTS_AS(value_kind, type, name, member, read) \
    {name, read, offsetof(type, member), NULL, value_kind}

/* params_values.c */
/* Hyphens, underscores and letter case do not count. */
bool keys_match(const char *a, const char *b);
plumb_error *key_find(arena *pool, const params_key *table, const char *name,
                      const params_key **out);
plumb_error *key_apply(params_reader *r, const params_key *key, const json *value, void *target);
/* Each member of a mapping, by its row. */
plumb_error *keys_apply(params_reader *r, const params_key *table, const json *mapping,
                        void *target);
/* Refuses what is no mapping, and one that has a key twice. `example` is for the message. */
plumb_error *mapping_check(const json *value, const char *example);
plumb_error *params_warn(params_reader *r, const char *key, const char *why);

/* In the order given, from "1,2", a list or {start, stop, step}. */
plumb_error *numbers_read(params_reader *r, const json *value, level_list *out);
/* Names with commas between, a list, or a mapping. Each comes as a member: its name is the key. */
plumb_error *named_read(params_reader *r, const json *value, tree_list *out);
/* A choice among words that end with NULL. */
plumb_error *choice_read(params_reader *r, const json *value, const char *const *words,
                         size_t *out);

value_reader read_text;     /* const char * */
value_reader read_boolean;  /* bool */
value_reader read_number;   /* double */
value_reader read_positive; /* double */
value_reader read_whole;    /* double, from 1 */
value_reader read_count;    /* size_t, from 0 */
value_reader read_names;    /* name_list */
value_reader read_levels;   /* level_list */
value_reader read_wholes;   /* level_list */
value_reader read_tag;      /* const plumb_record_type * */

/* params_model.c */
value_reader read_objectives;   /* plumb_goal */
value_reader read_constraints;  /* plumb_goal */
value_reader read_bench_flags;  /* option_list */
value_reader read_server_flags; /* Nothing */
value_reader read_models;       /* model_params_list */
extern const char environment_remedy[];
/* Fills in the global keys and the shorthands, once all have been read. */
plumb_error *models_finish(params_reader *r);

/* params_variants.c */
value_reader read_variants; /* model_params */

#endif
