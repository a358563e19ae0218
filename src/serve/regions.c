#include "serve/regions.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/writer.h"

enum { MOST_REGIONS = 4096 };

struct region {
    struct region *next;
    size_t references;
    int fd;
    size_t offset, size;
    char name[NAME_MAX + 1], key[NAME_MAX + 1];
};

static void release_region(void *object)
{
    struct region *r = object;
    if (--r->references)
        return;
    close(r->fd);
    memory_free(r);
}

static struct region *find(const plumb_server *server, const char *name)
{
    struct region *r = server->regions;
    while (r && strcmp(r->name, name) != 0)
        r = r->next;
    return r;
}

static plumb_error *check_allowed(const plumb_server *server)
{
    return server->options.allow_shared_memory
               ? NULL
               : plumb_error_new(PLUMB_UNSUPPORTED, "shared memory is off; start the server with "
                                                    "--allow-client-shm");
}

static plumb_error *error_unknown_region(const char *name)
{
    return plumb_error_new(PLUMB_NOT_FOUND, "Unable to find system shared memory region: '%.255s'",
                           name);
}

static plumb_error *check_extent(const struct region *r)
{
    struct stat status;
    return fstat(r->fd, &status) != 0 || !S_ISREG(status.st_mode) ||
                   (size_t)status.st_size < r->offset + r->size
               ? error_invalid("the shared memory '%s' is smaller than the offset and byte_size of "
                               "the region '%s'",
                               r->key, r->name)
               : NULL;
}

plumb_error *regions_add(plumb_server *server, const plain_request *request)
{
    const char *key = request->key + (*request->key == '/');
    size_t count = 0;
    TRY(check_allowed(server));
    for (const struct region *r = server->regions; r; r = r->next)
        count++;
    if (find(server, request->name))
        return plumb_error_new(PLUMB_EXISTS, "shared memory region '%s' already in manager",
                               request->name);
    if (count == MOST_REGIONS)
        return plumb_error_new(PLUMB_TOO_LARGE, "there can be %d regions; unregister some",
                               MOST_REGIONS);
    if (!*request->name || strlen(request->name) > NAME_MAX || !*key || strchr(key, '/') ||
        strlen(request->key) > NAME_MAX || request->offset < 0 || request->byte_size <= 0)
        return error_invalid(
            "a region needs a name, a key such as /inputs, and a byte_size above 0");
    struct region *r = memory_zeroed(1, sizeof *r);
    if (!r)
        return error_no_memory();
    *r = (struct region){server->regions, 1, shm_open(request->key, O_RDWR | O_NONBLOCK, 0),
                         (size_t)request->offset, (size_t)request->byte_size};
    plumb_error *err =
        r->fd < 0 ? error_recode(error_errno("cannot open the shared memory '%s'", request->key),
                                 PLUMB_INVALID)
                  : NULL;
    memcpy(r->name, request->name, strlen(request->name));
    memcpy(r->key, request->key, strlen(request->key));
    if (r->fd < 0)
        memory_free(r);
    else if ((err = check_extent(r)))
        release_region(r);
    else
        server->regions = r;
    return err;
}

void regions_remove(plumb_server *server, const char *name)
{
    for (struct region **link = &server->regions, *r; (r = *link);) {
        if (*name && strcmp(r->name, name) != 0) {
            link = &r->next;
        } else {
            *link = r->next;
            release_region(r);
        }
    }
}

plumb_error *regions_list(const plumb_server *server, arena *pool, const char *name, part_list *out)
{
    for (struct region *r = server->regions; r; r = r->next) {
        plain_request *status;
        map_entry *entry;
        if (*name && strcmp(r->name, name) != 0)
            continue;
        TRY(ARENA_NEW(pool, status, 1));
        TRY(ARENA_NEW(pool, entry, 1));
        *status = (plain_request){
            .name = r->name, .key = r->key, .offset = (int64_t)r->offset, (int64_t)r->size};
        *entry = (map_entry){.key = r->name, .message = status};
        TRY(LIST_ADD(pool, &out->values, entry));
    }
    return *name && !out->values.count ? error_unknown_region(name) : NULL;
}

plumb_error *shared_place_find(plumb_server *server, arena *pool, const entry_list *parameters,
                               shared_place *out)
{
    const parameter *name = parameter_get(parameters, "shared_memory_region");
    *out = (shared_place){.size = SIZE_MAX};
    TRY(parameter_to_size(parameters, "shared_memory_byte_size", &out->size));
    if (!name != (out->size == SIZE_MAX))
        return error_invalid("shared_memory_region and shared_memory_byte_size go together");
    if (!name)
        return NULL;
    TRY(check_allowed(server));
    TRY(parameter_to_size(parameters, "shared_memory_offset", &out->offset));
    struct region *r = find(server, name->text);
    if (!r)
        return error_recode(error_unknown_region(name->text), PLUMB_INVALID);
    if (out->offset > r->size || out->size > r->size - out->offset)
        return error_invalid("%zu bytes from %zu on are outside the region '%s', which has %zu",
                             out->size, out->offset, r->name, r->size);
    out->region = r;
    out->offset += r->offset;
    r->references++;
    return arena_own(pool, release_region, r);
}

plumb_error *shared_place_read(const shared_place *place, blob **out)
{
    TRY(blob_new(place->size, out));
    for (size_t done = 0; done < place->size;) {
        ssize_t step = pread(place->region->fd, (*out)->data + done, place->size - done,
                             (off_t)(place->offset + done));
        if (step <= 0) {
            blob_free(*out);
            return error_invalid("the shared memory '%s' has been cut short", place->region->key);
        }
        done += (size_t)step;
    }
    return NULL;
}

plumb_error *shared_place_write(const shared_place *place, span bytes)
{
    if (bytes.size > place->size)
        return error_invalid("it has %zu bytes, and its shared_memory_byte_size is %zu", bytes.size,
                             place->size);
    TRY(check_extent(place->region));
    return file_write_at(place->region->fd, place->offset, bytes);
}
