#include "cli/install.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/process.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "runner/host.h"
#include "runner/locate.h"
#include "runner/spec.h"

/* PLUMB_NAME, or else Polygraphy's variable of that name. NULL if both are unset or empty. */
static const char *setting(const char *name)
{
    const char *prefixes[] = {"PLUMB", "POLYGRAPHY"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        char variable[64];
        snprintf(variable, sizeof variable, "%s_%s", prefixes[i], name);
        const char *value = getenv(variable);
        if (value && *value)
            return value;
    }
    return NULL;
}

bool may_autoinstall(void)
{
    return setting("AUTOINSTALL_DEPS") && strcmp(setting("AUTOINSTALL_DEPS"), "0") != 0;
}

/* By default the wheel goes to a folder of Plumb's, and no environment of the user's changes. */
plumb_error *install_command(arena *pool, const char *wheel, name_list *argv, const char **shown)
{
    const char *own = setting("INSTALL_CMD"), *folder;
    char *words =
        arena_string(pool, own ? own : "python3 -m pip install --upgrade --no-deps --target");
    buffer text = {0};
    if (!words)
        return error_no_memory();
    for (const char *word; (word = strsep(&words, " \t\n"));)
        if (*word)
            TRY(LIST_ADD(pool, argv, word));
    TRY(wheel_folder(pool, &folder));
    if (!own)
        TRY(LIST_ADD(pool, argv, folder));
    TRY(LIST_ADD(pool, argv, wheel));
    for (size_t i = 0; i < argv->count; i++) {
        buffer_puts(&text, i ? " " : "");
        text_shell_word(&text, argv->items[i]);
    }
    return (*shown = buffer_finish(&text, pool)) ? LIST_ADD(pool, argv, NULL) : error_no_memory();
}

static plumb_error *install(arena *pool, const plumb_module *module)
{
    name_list argv = {0};
    const char *shown = NULL;
    char answer[16] = "";
    process child;
    TRY(install_command(pool, module->wheel, &argv, &shown));
    if (setting("ASK_BEFORE_INSTALL")) {
        fprintf(stderr, "Run `%s`? [y/N] ", shown);
        if (!fgets(answer, sizeof answer, stdin) || (*answer != 'y' && *answer != 'Y'))
            return plumb_error_new(PLUMB_NOT_INSTALLED, "%s was not installed, as you chose",
                                   module->title);
    }
    console_printf(TONE_INFO, "Installing %s: %s", module->title, shown);
    TRY(process_start(argv.items, false, NULL, &child));
    bool done = process_wait(&child);
    process_free(&child);
    return done ? NULL
                : plumb_error_new(PLUMB_NOT_INSTALLED,
                                  "installing %s failed; the installer's output above says why",
                                  module->title);
}

plumb_error *install_if_missing(arena *pool, const char *name)
{
    const char *path = NULL, *library;
    plumb_module module = {0};
    plumb_error *err = module_locate(pool, name, &path);
    if (!err && !(err = module_load(path, &module)))
        err = library_locate(pool, &module, NULL, &library);
    /* Any other fault is reported when the runtime is opened. */
    bool missing = err && plumb_error_code(err) == PLUMB_NOT_INSTALLED && module.wheel;
    plumb_error_free(err);
    return missing ? install(pool, &module) : NULL;
}

plumb_error *autoinstall_runtime(arena *pool, const char *spec)
{
    runner_spec parsed;
    TRY(spec_parse(pool, spec, &parsed));
    return may_autoinstall() && !spec_take(&parsed, "library")
               ? install_if_missing(pool, parsed.name)
               : NULL;
}
