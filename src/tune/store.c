#include "tune/store.h"

#include <errno.h>
#include <sqlite3.h>
#include <sys/stat.h>

#include "base/fault.h"
#include "base/library.h"
#include "base/mappings.h"
#include "base/path.h"

#define FUNCTIONS(X) \
    X(sqlite3_open_v2) \
    X(sqlite3_close) \
    X(sqlite3_busy_timeout) \
    X(sqlite3_errmsg) \
    X(sqlite3_exec) \
    X(sqlite3_file_control) \
    X(sqlite3_prepare_v2) \
    X(sqlite3_bind_text) \
    X(sqlite3_step) X(sqlite3_column_text) X(sqlite3_column_type) X(sqlite3_finalize)

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} sql;

#define APPLICATION_ID "1349283170" /* "Plmb" */
#define VERSION "1"
#define START_ANEW "move it away, or name another checkpoint directory"

enum { WAIT_S = 30, HEADER_SIZE = 100, APPLICATION_ID_AT = 68 };

/* SQLite's usual journal is kept: it undoes what a killed process left half done, works on network
 * file systems, and is gone after each change. */
static const char schema[] =
    "BEGIN IMMEDIATE;"
    "CREATE TABLE IF NOT EXISTS measurements (model TEXT NOT NULL, settings TEXT NOT NULL,"
    " machine TEXT NOT NULL, point TEXT NOT NULL, PRIMARY KEY (model, settings, machine));"
    "CREATE TABLE IF NOT EXISTS reports (id INTEGER PRIMARY KEY AUTOINCREMENT,"
    " subject TEXT NOT NULL UNIQUE, report TEXT NOT NULL);"
    "PRAGMA application_id = " APPLICATION_ID "; PRAGMA user_version = " VERSION "; COMMIT";

struct store {
    sqlite3 *db;
    const char *path;
    bool is_blank; /* It has no tables yet, and was opened only to be read. */
};

bool store_is_likely(span file)
{
    return span_starts(file, "SQLite format 3");
}

static plumb_error *failure(const store *s, int status)
{
    const char *cause = sql.sqlite3_errmsg(s->db);
    switch (status & 0xff) {
    case SQLITE_NOMEM:
        return error_no_memory();
    case SQLITE_BUSY:
        return plumb_error_new(PLUMB_BUSY, "another process has held it for %d s; end that one",
                               WAIT_S);
    case SQLITE_ERROR:
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return error_invalid("it is damaged (%s); " START_ANEW, cause);
    default:
        return plumb_error_new(PLUMB_IO, "%s; check that its folder can be written and has room",
                               cause);
    }
}

/* Runs one statement. With `out`, gives the first value of its first row, or NULL. */
static plumb_error *query(const store *s, const char *text, plumb_names values, arena *pool,
                          const char **out)
{
    sqlite3_stmt *statement = NULL;
    const char *value = NULL;
    int status = sql.sqlite3_prepare_v2(s->db, text, -1, &statement, NULL);
    for (size_t i = 0; i < values.count && status == SQLITE_OK; i++)
        status = sql.sqlite3_bind_text(statement, (int)i + 1, values.items[i], -1, SQLITE_STATIC);
    status = status == SQLITE_OK ? sql.sqlite3_step(statement) : status;
    if (status == SQLITE_ROW && sql.sqlite3_column_type(statement, 0) != SQLITE_NULL) {
        value = (const char *)sql.sqlite3_column_text(statement, 0);
        value = value ? arena_string(pool, value) : NULL;
        status = value ? status : SQLITE_NOMEM;
    }
    plumb_error *err = status == SQLITE_ROW || status == SQLITE_DONE ? NULL : failure(s, status);
    sql.sqlite3_finalize(statement);
    if (out)
        *out = value;
    return err;
}

static plumb_error *error_foreign(void)
{
    return error_invalid("it is not a store of Plumb's measurements; " START_ANEW);
}

static plumb_error *check_path(const char *path, bool create)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return create && errno == ENOENT ? NULL : error_errno("cannot open it");
    return S_ISREG(status.st_mode) ? NULL : error_invalid("it is not a plain file; " START_ANEW);
}

/* A first query may write to a database, so another program's is told by its header. That is read
 * through SQLite, since closing a descriptor of our own would drop other threads' locks. */
static plumb_error *check_header(const store *s)
{
    uint8_t header[HEADER_SIZE] = {0};
    sqlite3_file *file;
    sqlite3_int64 size = 0;
    int status = sql.sqlite3_file_control(s->db, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
    status = status == SQLITE_OK ? file->pMethods->xFileSize(file, &size) : status;
    if (status == SQLITE_OK && size >= HEADER_SIZE)
        status = file->pMethods->xRead(file, header, HEADER_SIZE, 0);
    if (status != SQLITE_OK)
        return plumb_error_new(PLUMB_IO, "cannot read it; check the disk that it is on");
    bool is_ours = store_is_likely((span){header, sizeof header}) &&
                   memcmp(header + APPLICATION_ID_AT, "Plmb", 4) == 0;
    return is_ours || size == 0 ? NULL : error_foreign();
}

static plumb_error *check_contents(arena *pool, store *s)
{
    const char *version, *verdict;
    TRY(query(s,
              "SELECT CASE WHEN application_id = " APPLICATION_ID " THEN user_version"
              " WHEN NOT EXISTS (SELECT 1 FROM sqlite_master) THEN '' END"
              " FROM pragma_application_id, pragma_user_version",
              (plumb_names){0}, pool, &version));
    if (!version)
        return error_foreign();
    s->is_blank = !*version;
    if (*version && strcmp(version, VERSION) != 0)
        return plumb_error_new(PLUMB_UNSUPPORTED,
                               "it has format version %s, and this Plumb reads version " VERSION
                               "; use a later Plumb, or name another checkpoint directory",
                               version);
    TRY(query(s, "PRAGMA quick_check(1)", (plumb_names){0}, pool, &verdict));
    return verdict && strcmp(verdict, "ok") == 0 ? NULL
                                                 : error_invalid("it is damaged; " START_ANEW);
}

static void release_store(void *s)
{
    sql.sqlite3_close(((store *)s)->db);
}

static plumb_error *open_file(arena *pool, store *s, bool create)
{
    static const char *const names[] = {FUNCTIONS(LIBRARY_NAME) NULL};
    char folder[PATH_MAX];
    TRY(library_bind("libsqlite3.so.0", "SQLite", names, &sql));
    TRY(check_path(s->path, create));
    path_folder(s->path, folder);
    if (create)
        TRY(path_make_folders(folder));
    /* To SQLite, ":memory:" and "file:x" are not the names of files. */
    const char *name = arena_printf(pool, "%s%s", *s->path == '/' ? "" : "./", s->path);
    TRY(name ? arena_own(pool, release_store, s) : error_no_memory());
    /* Even a reader may have a journal to undo. A file that cannot be written is still opened. */
    int status = sql.sqlite3_open_v2(
        name, &s->db, SQLITE_OPEN_READWRITE | (create ? SQLITE_OPEN_CREATE : 0), NULL);
    if (status != SQLITE_OK)
        return failure(s, status);
    sql.sqlite3_busy_timeout(s->db, WAIT_S * 1000);
    TRY(check_header(s));
    TRY(check_contents(pool, s));
    if (!create || !s->is_blank)
        return NULL;
    s->is_blank = false;
    status = sql.sqlite3_exec(s->db, schema, NULL, NULL, NULL);
    return status == SQLITE_OK ? NULL : failure(s, status);
}

plumb_error *store_open(arena *pool, const char *path, bool create, store **out)
{
    store *s;
    *out = NULL;
    TRY(ARENA_NEW(pool, s, 1));
    s->path = arena_string(pool, path);
    TRY(plumb_error_wrap(s->path ? open_file(pool, s, create) : error_no_memory(), "the store %s",
                         path));
    *out = s;
    return NULL;
}

static plumb_error *fetch(const store *s, const char *text, plumb_names values, arena *pool,
                          const char **out)
{
    *out = NULL;
    return plumb_error_wrap(s->is_blank ? NULL : query(s, text, values, pool, out),
                            "reading the store %s", s->path);
}

static plumb_error *change(const store *s, const char *text, plumb_names values)
{
    TRY(mappings_check());
    return plumb_error_wrap(fault_strikes(FAULT_WRITE) ? failure(s, SQLITE_FULL)
                                                       : query(s, text, values, NULL, NULL),
                            "writing to the store %s", s->path);
}

plumb_error *store_get(store *s, arena *pool, const store_key *key, const char **out)
{
    const char *values[] = {key->model, key->settings, key->machine};
    return fetch(s,
                 "SELECT point FROM measurements WHERE model = ? AND settings = ? AND machine = ?",
                 (plumb_names){values, COUNT_OF(values)}, pool, out);
}

plumb_error *store_put(store *s, const store_key *key, const char *text)
{
    const char *values[] = {key->model, key->settings, key->machine, text};
    return change(s, "REPLACE INTO measurements VALUES (?, ?, ?, ?)",
                  (plumb_names){values, COUNT_OF(values)});
}

plumb_error *store_put_report(store *s, const char *subject, const char *text)
{
    const char *values[] = {subject, text};
    return change(s, "REPLACE INTO reports (subject, report) VALUES (?, ?)",
                  (plumb_names){values, COUNT_OF(values)});
}

plumb_error *store_last_report(store *s, arena *pool, const char **out)
{
    return fetch(s, "SELECT report FROM reports ORDER BY id DESC LIMIT 1", (plumb_names){0}, pool,
                 out);
}
