#include "passes/insert.h"

#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "passes/declare.h"

/* Scripts look for the tensor by the name that Polygraphy gives it. */
#define SPLICED "_polygraphy_surgeon_insert_output"

static bool read_integer(const char *word, int64_t *out)
{
    char *end;
    errno = 0;
    *out = strtoll(word, &end, 10);
    return end > word && !*end && !errno;
}

plumb_error *node_set_words(plumb_model *model, onnx_node *node, const char *name,
                            plumb_names words, bool is_list, bool as_text)
{
    arena *pool = &model->pool;
    bool integers = !as_text, reals = !as_text;
    onnx_attribute *a;
    long double real = 0;
    int64_t integer = 0;
    for (size_t i = 0; i < words.count; i++) {
        integers &= read_integer(words.items[i], &integer);
        reals &= text_to_number(words.items[i], &real);
    }
    if (!is_list && !reals)
        return node_set_text(model, node, name, words.items[0]);
    attribute_type one = integers ? ATTRIBUTE_INT : ATTRIBUTE_FLOAT;
    attribute_type many = integers ? ATTRIBUTE_INTS : reals ? ATTRIBUTE_FLOATS : ATTRIBUTE_STRINGS;
    TRY(node_set(model, node, name, is_list ? many : one, &a));
    a->integer = !is_list && integers ? integer : 0;
    a->real = !is_list && !integers ? (float)real : 0;
    for (size_t i = 0; is_list && i < words.count; i++) {
        const char *copy = arena_string(pool, words.items[i]);
        if (integers && read_integer(words.items[i], &integer))
            TRY(LIST_ADD(pool, &a->integers, integer));
        else if (reals && text_to_number(words.items[i], &real))
            TRY(LIST_ADD(pool, &a->reals, (float)real));
        else
            TRY(copy ? LIST_ADD(pool, &a->texts, span_of(copy)) : error_no_memory());
    }
    return NULL;
}

static char *unquoted(char *word, bool *quoted)
{
    word += strspn(word, " ");
    size_t size = strlen(word);
    if (size < 2 || !strchr("'\"", *word) || word[size - 1] != *word)
        return word;
    word[size - 1] = 0;
    *quoted = true;
    return word + 1;
}

static plumb_error *add_attribute(editor *e, onnx_node *node, const char *text)
{
    char *name = arena_string(&e->pool, text), *value = name ? strchr(name, '=') : NULL;
    name_list words = {0};
    bool quoted = false;
    if (!name)
        return error_no_memory();
    if (!value || value == name)
        return error_invalid("'%s' is not an attribute; write NAME=VALUE", text);
    *value++ = 0;
    bool is_list = *value == '[' && value[strlen(value) - 1] == ']';
    if (is_list)
        value[strlen(value + 1)] = 0;
    else
        TRY(LIST_ADD(&e->pool, &words, unquoted(value, &quoted)));
    for (char *rest = value + is_list; is_list && rest && *rest;)
        TRY(LIST_ADD(&e->pool, &words, unquoted(strsep(&rest, ","), &quoted)));
    return node_set_words(e->model, node, name, names_of(&words), is_list, quoted);
}

/* The node takes over the slot, so that all who read it now read the node. What gave the slot until
 * now gives a new one, which the node reads. */
static plumb_error *splice(editor *e, op_step *step, op_slot *slot)
{
    op_block *main = slot->block;
    op_slot *before;
    TRY(editor_slot(e, main, slot->name, SPLICED, &before));
    before->producer = slot->producer;
    before->weight = slot->weight;
    before->sparse = slot->sparse;
    before->is_input = slot->is_input;
    for (size_t i = 0; slot->producer && i < slot->producer->out.count; i++)
        if (slot->producer->out.items[i] == slot)
            slot->producer->out.items[i] = before;
    for (size_t i = 0; i < main->inputs.count; i++)
        main->inputs.items[i] = main->inputs.items[i] == slot ? before : main->inputs.items[i];
    for (size_t i = 0; i < step->in.count; i++)
        step->in.items[i] = step->in.items[i] == slot ? before : step->in.items[i];
    if (slot->is_output && slot->is_input)
        return error_invalid("'%s' is both an input and an output, so no node fits between",
                             slot->name);
    if (!slot->is_output)
        slots_swap_names(slot, before);
    slot->producer = NULL;
    slot->is_input = false;
    return NULL;
}

plumb_error *editor_insert(editor *e, const plumb_insert_options *options, onnx_node **out)
{
    const char *domain = options->domain ? options->domain : "";
    op_step *step;
    op_slot *slot;
    if (!options->op || !*options->op || !options->outputs.count)
        return error_invalid("a node needs an operator and at least one output");
    TRY(editor_step(e, e->program->main, options->op, NULL, 0, NULL, &step));
    onnx_node *node = *out = step->node;
    node->name = arena_string(&e->model->pool, options->name ? options->name : "");
    if (!(node->domain = arena_string(&e->model->pool, domain)) || !node->name)
        return error_no_memory();
    if (!onnx_opset_version(&e->model->proto->opsets, domain) && *domain)
        TRY(model_set_opset(e->model, domain, 1));
    for (size_t i = 0; i < options->inputs.count; i++) {
        slot = NULL;
        if (*options->inputs.items[i])
            TRY(editor_find(e, options->inputs.items[i], &slot));
        TRY(editor_set_input(e, step, i, slot));
    }
    for (size_t i = 0; i < options->outputs.count; i++) {
        bool read = false;
        TRY(editor_find(e, options->outputs.items[i], &slot));
        for (size_t k = 0; k < step->in.count; k++)
            read |= step->in.items[k] == slot;
        if (slot->producer && !slot->producer->def && !slot->producer->node->outputs.count)
            return error_invalid("'%s' is the output of two new nodes, or twice of one",
                                 slot->name);
        if (slot->is_input && !read)
            return error_invalid("'%s' is an input of the model; to put the node after it, name it "
                                 "as the node's input too",
                                 slot->name);
        if (read)
            TRY(splice(e, step, slot));
        TRY(editor_detach(e, slot));
        slot->producer = step;
        TRY(LIST_ADD(&e->pool, &step->out, slot));
    }
    for (size_t i = 0; i < options->attributes.count; i++)
        TRY(add_attribute(e, node, options->attributes.items[i]));
    return NULL;
}

plumb_error *editor_finish_inserting(editor *e, const onnx_node *inserted)
{
    inference *found;
    bool known = false;
    plumb_error *err = editor_commit(e, true);
    for (size_t i = 0;
         err && !error_is_out_of_memory(err) && e->program && i < e->program->flaws.count; i++) {
        if (e->program->flaws.items[i].kind == FLAW_CYCLE) {
            plumb_error_free(err);
            return error_invalid("a new node's inputs come from its own outputs, which makes a "
                                 "cycle; choose inputs that come before them");
        }
    }
    TRY(err);
    TRY(infer_program(&e->pool, e->program, NULL, &found));
    for (size_t i = 0; inserted && i < e->program->steps.count; i++) {
        const op_step *step = e->program->steps.items[i];
        if (*inserted->name && step->node != inserted && !step->block->owner &&
            strcmp(step->node->name, inserted->name) == 0)
            return error_invalid("another node is named '%s'; choose another name", inserted->name);
        if (step->node != inserted || !op_rows(inserted->domain, inserted->op))
            continue;
        known = true;
        if (found->faults[i])
            return step_error(error_invalid("%s", found->faults[i]), step);
    }
    return model_declare(e->model, known ? DECLARE_MISSING : DECLARE_OUTPUTS);
}

static plumb_error *insert(editor *e, const void *options)
{
    onnx_node *node;
    TRY(editor_insert(e, options, &node));
    return editor_finish_inserting(e, node);
}

plumb_error *plumb_model_insert(const plumb_model *model, const plumb_insert_options *options,
                                plumb_model **out)
{
    plumb_insert_options ours;
    *out = NULL;
    TRY(options_copy(&ours, sizeof ours, options));
    return edit_copy(model, insert, &ours, out);
}
