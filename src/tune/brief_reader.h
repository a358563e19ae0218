/* What the files that read a brief share. */
#ifndef TUNE_BRIEF_READER_H
#define TUNE_BRIEF_READER_H

#include "format/tree.h"
#include "tune/brief.h"

/* The most numbers in a list, and the most variants of a model. */
enum { MOST_LEVELS = 4096, MOST_VARIANTS = 4096 };

/* A bound on every model, or 0. */
typedef struct {
    double bound;
    bool is_setting;
} shorthand;

typedef struct {
    arena *pool;
    tune_brief brief;
    bool in_settings; /* The file has been read. */
    const char *checkpoints;
    name_list cpu_only_steps;
    shorthand latency_budget, min_throughput;
    bool says_together;
} brief_reader;

/* `field` is where the key's row points. The value is never null. */
typedef plumb_error *value_reader(brief_reader *r, const json *value, void *field);

/* A table ends with a row that has no name. */
typedef struct {
    const char *name;
    value_reader *read; /* NULL for a key that does not act. */
    size_t offset;
    const char *why; /* It does not, with what to do instead. */
    enum { FORM_SCALAR, FORM_BOOLEAN, FORM_MAPPING } form;
    enum { KEY_ACTS, KEY_IDLE, KEY_REFUSED } fate;
} brief_key;

#define ACTS(type, name, member, read) {name, read, offsetof(type, member)}
#define ACTS_AS(form, type, name, member, read) {name, read, offsetof(type, member), NULL, form}

/* brief_values.c */
/* Hyphens, underscores and letter case do not count. */
bool keys_match(const char *a, const char *b);
plumb_error *key_find(arena *pool, const brief_key *table, const char *name, const brief_key **out);
plumb_error *key_apply(brief_reader *r, const brief_key *key, const json *value, void *target);
/* Each member of a mapping, by its row. */
plumb_error *keys_apply(brief_reader *r, const brief_key *table, const json *mapping, void *target);
/* Refuses what is no mapping, and one that has a key twice. `example` is for the message. */
plumb_error *mapping_check(const json *value, const char *example);
plumb_error *brief_warn(brief_reader *r, const char *key, const char *why);

/* In the order given, from "1,2", a list or {start, stop, step}. */
plumb_error *numbers_read(brief_reader *r, const json *value, level_list *out);
/* Names with commas between, a list, or a mapping. Each comes as a member: its name is the key. */
plumb_error *named_read(brief_reader *r, const json *value, tree_list *out);
/* A choice among words that end with NULL. */
plumb_error *choice_read(brief_reader *r, const json *value, const char *const *words, size_t *out);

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

/* brief_model.c */
value_reader read_objectives;   /* plumb_goal */
value_reader read_constraints;  /* plumb_goal */
value_reader read_bench_flags;  /* option_list */
value_reader read_server_flags; /* Nothing */
value_reader read_models;       /* model_briefs */
extern const char environment_remedy[];
/* Fills in the global keys and the shorthands, once all have been read. */
plumb_error *models_finish(brief_reader *r);

/* brief_sweep.c */
value_reader read_variants; /* model_brief */

#endif
