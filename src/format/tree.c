#include "format/tree.h"

#include "base/text.h"

json *tree_member(const json *object, const char *key)
{
    json *member = object && object->type == JSON_OBJECT ? object->first : NULL;
    while (member && !names_match(member->key, key))
        member = member->next;
    return member;
}

plumb_error *tree_items(arena *pool, const json *object, const char *key, tree_list *out)
{
    *out = (tree_list){0};
    for (json *member = tree_member(object, key); member; member = member->next) {
        if (!names_match(member->key, key))
            continue;
        if (member->type != JSON_ARRAY) {
            TRY(LIST_ADD(pool, out, member));
            continue;
        }
        for (json *item = member->first; item; item = item->next)
            TRY(LIST_ADD(pool, out, item));
    }
    return NULL;
}

plumb_error *tree_copy(arena *pool, const json *tree, json **out)
{
    TRY(ARENA_NEW(pool, *out, 1));
    **out = *tree;
    (*out)->next = NULL;
    json **link = &(*out)->first;
    for (const json *item = tree->first; item; item = item->next, link = &(*link)->next)
        TRY(tree_copy(pool, item, link));
    return NULL;
}

plumb_error *tree_append(arena *pool, json *parent, const char *key, json value, json **out)
{
    json **link = &parent->first;
    while (*link)
        link = &(*link)->next;
    TRY(ARENA_NEW(pool, *link, 1));
    value.key = key;
    value.next = NULL;
    **link = value;
    parent->count++;
    if (out)
        *out = *link;
    return NULL;
}

static void remove_from(json *object, json **link, const char *key)
{
    while (*link) {
        bool goes = names_match((*link)->key, key);
        object->count -= goes;
        if (goes)
            *link = (*link)->next;
        else
            link = &(*link)->next;
    }
}

void tree_remove(json *object, const char *key)
{
    if (object)
        remove_from(object, &object->first, key);
}

plumb_error *tree_put(arena *pool, json *object, const char *key, json value, json **out)
{
    json *old = tree_member(object, key);
    if (!old)
        return tree_append(pool, object, key, value, out);
    remove_from(object, &old->next, key);
    value.key = key;
    value.next = old->next;
    *old = value;
    if (out)
        *out = old;
    return NULL;
}

plumb_error *tree_put_items(arena *pool, json *object, const char *key, tree_list items)
{
    json list = {JSON_ARRAY};
    for (size_t i = 0; i < items.count; i++)
        TRY(tree_append(pool, &list, NULL, *items.items[i], NULL));
    if (items.count)
        return tree_put(pool, object, key, list, NULL);
    tree_remove(object, key);
    return NULL;
}
