#include "runner/locate.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "base/text_file.h"

static plumb_error *add_text(arena *pool, name_list *list, const char *text)
{
    return text ? LIST_ADD(pool, list, text) : error_no_memory();
}

/* Appends the entries of a variable that lists folders with colons between. */
static plumb_error *add_listed(arena *pool, const char *variable, name_list *out)
{
    const char *value = getenv(variable);
    char *rest = arena_string(pool, value ? value : "");
    if (!rest)
        return error_no_memory();
    for (const char *folder; (folder = strsep(&rest, ":"));)
        if (*folder)
            TRY(LIST_ADD(pool, out, folder));
    return NULL;
}

/* lib/plumb, from the program in bin, the library in lib or the worker in there that holds this
 * code. */
static plumb_error *parts_folder(arena *pool, const char **out)
{
    static const char here = 0;
    char self[PATH_MAX], folder[PATH_MAX];
    struct link_map *object = NULL;
    Dl_info info;
    bool in_library = dladdr1(&here, &info, (void **)&object, RTLD_DL_LINKMAP) && *object->l_name;
    if (!realpath(in_library ? object->l_name : "/proc/self/exe", self))
        return error_errno("cannot find where Plumb is installed");
    path_folder(self, folder);
    bool in_worker = strcmp(path_name(self), "plumb-worker") == 0;
    *out = arena_printf(pool,
                        in_worker    ? "%s"
                        : in_library ? "%s/plumb"
                                     : "%s/../lib/plumb",
                        folder);
    return *out ? NULL : error_no_memory();
}

static plumb_error *part_locate(arena *pool, const char *name, int use, const char **out)
{
    const char *folder = NULL;
    TRY(parts_folder(pool, &folder));
    if (!(*out = arena_printf(pool, "%s/%s", folder, name)))
        return error_no_memory();
    if (access(*out, use) != 0)
        return plumb_error_new(PLUMB_NOT_INSTALLED,
                               "%s is missing; install Plumb again, with pip or `make install`",
                               *out);
    return NULL;
}

plumb_error *worker_locate(arena *pool, const char **out)
{
    return part_locate(pool, "plumb-worker", X_OK, out);
}

plumb_error *guard_locate(arena *pool, const char **out)
{
    return part_locate(pool, "worker/guard.so", R_OK, out);
}

static plumb_error *module_files(arena *pool, const char *pattern, name_list *out)
{
    name_list folders = {0};
    const char *own = NULL;
    TRY(add_listed(pool, "PLUMB_MODULE_PATH", &folders));
    TRY(parts_folder(pool, &own));
    TRY(LIST_ADD(pool, &folders, own));
    for (size_t i = 0; i < folders.count; i++)
        TRY(path_glob(pool, folders.items[i], pattern, out));
    return NULL;
}

static plumb_error *list_names(arena *pool, const char *pattern, name_list *out)
{
    name_list files = {0};
    TRY(module_files(pool, pattern, &files));
    for (size_t i = 0; i < files.count; i++) {
        const char *file = path_name(files.items[i]);
        bool hidden = false;
        for (size_t earlier = 0; earlier < i; earlier++)
            hidden |= strcmp(path_name(files.items[earlier]), file) == 0;
        if (!hidden)
            TRY(add_text(pool, out, arena_text(pool, file, strlen(file) - strlen(".so"))));
    }
    return NULL;
}

plumb_error *modules_list(arena *pool, name_list *out)
{
    return list_names(pool, "*.so", out);
}

plumb_error *devices_list(arena *pool, name_list *out)
{
    return list_names(pool, "devices/*.so", out);
}

static plumb_error *find_named(arena *pool, const char *pattern, const char *name, const char **out)
{
    name_list files = {0};
    TRY(module_files(pool, pattern, &files));
    for (size_t i = 0; i < files.count; i++) {
        const char *file = path_name(*out = files.items[i]);
        if (strncmp(file, name, strlen(name)) == 0 && strcmp(file + strlen(name), ".so") == 0)
            return NULL;
    }
    *out = NULL;
    return NULL;
}

plumb_error *device_locate(arena *pool, const char *name, const char **out)
{
    return find_named(pool, "devices/*.so", name, out);
}

plumb_error *decoder_locate(arena *pool, const char *name, const char **out)
{
    return find_named(pool, "images/*.so", name, out);
}

plumb_error *module_locate(arena *pool, const char *name, const char **out)
{
    TRY(find_named(pool, "*.so", name, out));
    if (*out)
        return NULL;
    return plumb_error_new(PLUMB_NOT_INSTALLED,
                           "this build of Plumb has no module %s.so; `make` builds every module",
                           name);
}

plumb_error *wheel_folder(arena *pool, const char **out)
{
    const char *data = getenv("XDG_DATA_HOME"), *home = getenv("HOME");
    *out = data && *data ? arena_printf(pool, "%s/plumb/runtimes", data)
                         : arena_printf(pool, "%s/.local/share/plumb/runtimes", home ? home : "");
    return *out ? NULL : error_no_memory();
}

/* Appends the real path of `within` in the folder, if it is there. */
static plumb_error *add_real(arena *pool, const char *folder, const char *within, name_list *out)
{
    char real[PATH_MAX];
    const char *path = arena_printf(pool, "%s/%s", folder, within);
    if (!path)
        return error_no_memory();
    return realpath(path, real) ? add_text(pool, out, arena_string(pool, real)) : NULL;
}

/* The prefix of the first python3 in PATH. */
static plumb_error *add_usual_python(arena *pool, name_list *out)
{
    name_list folders = {0}, found = {0};
    TRY(add_listed(pool, "PATH", &folders));
    for (size_t i = 0; i < folders.count; i++) {
        TRY(add_real(pool, folders.items[i], "python3", &found));
        if (found.count)
            return add_real(pool, folders.items[i], "..", out);
    }
    return NULL;
}

/* The prefix of the Python that a virtual environment was made from, if it shares its packages. */
static plumb_error *add_base_python(arena *pool, const char *settings, name_list *out)
{
    name_list lines = {0};
    const char *home = NULL;
    bool shares = false;
    TRY(text_read_entries(pool, settings, &lines));
    for (size_t i = 0; i < lines.count; i++) {
        shares |= strcmp(lines.items[i], "include-system-site-packages = true") == 0;
        if (span_starts(span_of(lines.items[i]), "home = "))
            home = lines.items[i] + strlen("home = ");
    }
    return shares && home ? add_real(pool, home, "..", out) : NULL;
}

/* The folders that a site's .pth files add to it. Their other lines name no folder. */
static plumb_error *add_linked_sites(arena *pool, const char *site, name_list *out)
{
    name_list files = {0};
    TRY(path_glob(pool, site, "*.pth", &files));
    for (size_t i = 0; i < files.count; i++) {
        name_list lines = {0};
        /* As Python does, pass over a file that cannot be read. */
        plumb_error_free(text_read_entries(pool, files.items[i], &lines));
        for (size_t k = 0; k < lines.count; k++)
            TRY(add_real(pool, *lines.items[k] == '/' ? "" : site, lines.items[k], out));
    }
    return NULL;
}

/* If pip installed Plumb, its parts are in SITE/plumb/lib/plumb. The runtimes are then in SITE, or
 * wherever else pip would have found them installed already. */
static plumb_error *add_python_places(arena *pool, const char *parts, name_list *out)
{
    name_list marks = {0};
    TRY(add_real(pool, parts, "../../_native.abi3.so", &marks));
    if (!marks.count)
        return NULL;
    const char *site = arena_printf(pool, "%s/../../..", parts);
    TRY(site ? add_real(pool, site, ".", out) : error_no_memory());
    TRY(add_listed(pool, "PYTHONPATH", out));
    TRY(add_linked_sites(pool, site, out));
    TRY(add_real(pool, parts, "../../../../../../pyvenv.cfg", &marks));
    return marks.count > 1 ? add_base_python(pool, marks.items[1], out)
                           : add_usual_python(pool, out);
}

static plumb_error *search_prefixes(arena *pool, name_list *out)
{
    const char *installed, *parts = NULL, *home = getenv("HOME");
    TRY(wheel_folder(pool, &installed));
    if (getenv("PLUMB_RUNTIME_PATH")) {
        TRY(add_listed(pool, "PLUMB_RUNTIME_PATH", out));
        return LIST_ADD(pool, out, installed);
    }
    TRY(parts_folder(pool, &parts));
    TRY(add_python_places(pool, parts, out));
    TRY(add_listed(pool, "VIRTUAL_ENV", out));
    TRY(add_listed(pool, "CONDA_PREFIX", out));
    TRY(add_listed(pool, "LD_LIBRARY_PATH", out));
    TRY(LIST_ADD(pool, out, installed));
    TRY(add_real(pool, parts, "environment", out));
    if (home)
        TRY(add_text(pool, out, arena_printf(pool, "%s/.local", home)));
    TRY(LIST_ADD(pool, out, "/usr/local"));
    return LIST_ADD(pool, out, "/usr");
}

/* Leaves *out NULL if it is not there. A wheel's copy comes first: it needs only the system's C++
 * library, which a host such as Python has loaded already. */
static plumb_error *search_prefix(arena *pool, const plumb_module *module, const char *prefix,
                                  const char **out)
{
    const char *wheel = module->wheel_dir ? module->wheel_dir : ".", *name = module->library_name;
    const char *in_wheel = module->wheel_library_name ? module->wheel_library_name : name;
    const char *patterns[] = {
        arena_printf(pool, "lib*/python3*/*-packages/%s/%s*", wheel, in_wheel),
        arena_printf(pool, "%s/%s*", wheel, in_wheel),
        arena_printf(pool, "%s*", name),
        arena_printf(pool, "%s*", in_wheel),
        arena_printf(pool, "lib*/%s*", name),
        arena_printf(pool, "lib/*-gnu/%s*", name),
    };
    name_list found = {0};
    for (size_t i = 0; i < COUNT_OF(patterns) && !found.count && *prefix; i++)
        TRY(patterns[i] ? path_glob(pool, prefix, patterns[i], &found) : error_no_memory());
    *out = found.count ? found.items[found.count - 1] : NULL;
    return NULL;
}

const char *module_extra(const plumb_module *module)
{
    /* Those of pyproject.toml, each named as the folder of its wheel is. */
    static const char *const extras[] = {"onnxruntime", "openvino", "tensorflow"};
    const char *folder = module->wheel_dir ? module->wheel_dir : "";
    for (size_t i = 0; i < COUNT_OF(extras); i++)
        if (span_is_word((span){(const uint8_t *)folder, strcspn(folder, "/")}, extras[i]))
            return extras[i];
    return NULL;
}

static plumb_error *not_installed(const plumb_module *module)
{
    const char *extra = module_extra(module);
    char by_pip[256] = "";
    if (extra)
        snprintf(by_pip, sizeof by_pip,
                 "run `pip install \"plumb-onnx[%s]\"` if pip installed Plumb, or else ", extra);
    else if (module->wheel)
        snprintf(by_pip, sizeof by_pip, "run `pip install \"%s\"` or ", module->wheel);
    const char *by_doctor = module->takes_graphdef ? "`plumb doctor --install tf`, or "
                                                   : "`plumb doctor --install`, or ";
    return plumb_error_new(
        PLUMB_NOT_INSTALLED, "%s is not installed; %s%sset %s to your %s", module->title, by_pip,
        module->wheel ? by_doctor : "",
        module->library_variable ? module->library_variable : "library=", module->library_name);
}

plumb_error *library_locate(arena *pool, const plumb_module *module, const char *chosen,
                            const char **out)
{
    name_list prefixes = {0};
    *out = chosen;
    if (!module->library_name)
        return NULL;
    if (!chosen && module->library_variable)
        chosen = getenv(module->library_variable);
    if (chosen && *chosen) {
        /* dlopen would look for a bare name anywhere but here. */
        if (!(*out = arena_printf(pool, "%s%s", strchr(chosen, '/') ? "" : "./", chosen)))
            return error_no_memory();
        if (path_is_folder(chosen))
            TRY(search_prefix(pool, module, chosen, out));
        if (!*out || access(*out, R_OK) != 0)
            return error_invalid("there is no %s at %s; name the library or a folder that holds it",
                                 module->library_name, chosen);
        return NULL;
    }
    TRY(search_prefixes(pool, &prefixes));
    for (size_t i = 0; i < prefixes.count; i++) {
        TRY(search_prefix(pool, module, prefixes.items[i], out));
        if (*out)
            return NULL;
    }
    return not_installed(module);
}
