/* The notations that other formats are written in. What is read must survive being written. */
#include <math.h>

#include "base/text.h"
#include "format/base64.h"
#include "format/protobuf_text.h"
#include "format/yaml.h"
#include "fuzz.h"

static void check_json_string(arena *pool, span text)
{
    buffer out = {0};
    json *again;
    json_add_bytes(&out, text);
    MUST(json_parse(pool, fuzz_finish(pool, &out), NULL, &again));
    EXPECT(again->type == JSON_STRING && (!utf8_is_valid(text) || spans_equal(again->text, text)));
}

static void check_json_number(arena *pool, double number)
{
    buffer out = {0};
    json *again;
    json_add_number(&out, number);
    MUST(json_parse(pool, fuzz_finish(pool, &out), NULL, &again));
    EXPECT(isfinite(number) ? (double)again->number == number : again->type == JSON_NULL);
}

static void check_yaml_string(arena *pool, span given)
{
    const char *text = fuzz_text(pool, given);
    buffer out = {0};
    json *again;
    buffer_puts(&out, "key: ");
    yaml_add_string(&out, text);
    span written = fuzz_finish(pool, &out);
    if (!utf8_is_valid(span_of(text)))
        return;
    MUST(yaml_parse(pool, written, &again));
    EXPECT(json_is_text(json_get(again->first, "key", JSON_STRING), text));
}

static void check_tree(arena *pool, const json *tree, void (*check_string)(arena *, span))
{
    size_t count = 0;
    if (tree->type == JSON_STRING)
        check_string(pool, tree->text);
    if (tree->type == JSON_NUMBER)
        check_json_number(pool, (double)tree->number);
    for (const json *item = tree->first; item; item = item->next, count++) {
        EXPECT(tree->type == JSON_ARRAY || (tree->type == JSON_OBJECT && item->key));
        check_tree(pool, item, check_string);
    }
    EXPECT(count == tree->count);
}

static plumb_error *read_json(arena *pool, span input)
{
    json *tree;
    bool is_read_lazily =
        fuzz_went_well(json_parse(pool, input, &(json_options){.unread_key = "data"}, &tree));
    TRY(json_parse(pool, input, NULL, &tree));
    EXPECT(is_read_lazily);
    EXPECT(tree->type < JSON_ARRAY || json_is_likely(input));
    check_tree(pool, tree, check_json_string);
    return NULL;
}

static plumb_error *read_yaml(arena *pool, span input)
{
    json *documents;
    TRY(yaml_parse(pool, input, &documents));
    check_tree(pool, documents, check_yaml_string);
    return NULL;
}

static plumb_error *rewrite_pbtxt(arena *pool, span text, span *out)
{
    buffer written = {0};
    json *tree;
    TRY(pbtxt_parse(pool, text, &tree));
    check_tree(pool, tree, check_json_string);
    pbtxt_add(&written, tree);
    *out = fuzz_finish(pool, &written);
    return NULL;
}

static plumb_error *read_pbtxt(arena *pool, span input)
{
    span once, twice;
    TRY(rewrite_pbtxt(pool, input, &once));
    MUST(rewrite_pbtxt(pool, once, &twice));
    EXPECT(spans_equal(once, twice));
    return NULL;
}

static plumb_error *read_base64(arena *pool, span input)
{
    size_t groups = input.size / 4;
    uint8_t *plain, *fast;
    span bytes;
    MUST(ARENA_NEW(pool, plain, 3 * groups));
    MUST(ARENA_NEW(pool, fast, 3 * groups));
    bool is_valid = base64_decode_groups(CPU_PORTABLE, input.data, groups, plain);
    EXPECT(base64_decode_groups(cpu_best_level(), input.data, groups, fast) == is_valid);
    EXPECT(!is_valid || memcmp(plain, fast, 3 * groups) == 0);
    TRY(base64_decode(pool, input, &bytes));
    EXPECT(!is_valid || spans_equal(bytes, (span){plain, 3 * groups}));
    return NULL;
}

const fuzz_form syntax_forms[] = {
    {"json", read_json}, {"yaml", read_yaml}, {"pbtxt", read_pbtxt}, {"base64", read_base64}, {0}};
