/* `plumb doctor`: which runtimes and devices are there. */
#include "base/cpu.h"
#include "base/parallel.h"
#include "base/text.h"
#include "cli/builder_flags.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/install.h"
#include "engine/engine.h"
#include "runner/locate.h"
#include "runner/runtime.h"

static plumb_error *show_failure(arena *pool, const char *name, const runtime *opened,
                                 const plumb_error *err)
{
    name_list argv = {0};
    const char *shown = NULL;
    bool missing = plumb_error_code(err) == PLUMB_NOT_INSTALLED && opened && !opened->library &&
                   opened->module.wheel;
    if (missing)
        console_printf(TONE_WARNING, "%s: %s is not installed", name, opened->module.title);
    else
        console_printf(TONE_BAD, "%s: %s", name, plumb_error_message(err));
    if (opened && opened->module.wheel) {
        TRY(install_command(pool, opened->module.wheel, &argv, &shown));
        console_printf(TONE_PLAIN, "    Install   %s", shown);
    }
    const char *extra = missing ? module_extra(&opened->module) : NULL;
    if (extra)
        console_printf(TONE_PLAIN,
                       "    Or        pip install \"plumb-onnx[%s]\", if pip installed Plumb",
                       extra);
    if (missing)
        console_printf(TONE_PLAIN, "    Or run    plumb doctor --install %s", name);
    return NULL;
}

static bool examine_device(const char *name)
{
    plumb_engine e = {.options.device = name};
    plumb_error *failure = device_open(&e, NULL);
    bool works = !failure;
    if (works) {
        console_printf(TONE_GOOD, "%s: Plumb's %s engine, on %s", name, e.api.title,
                       e.info.version);
        console_printf(TONE_PLAIN, "    Devices   %s", e.info.hardware);
    } else {
        console_printf(TONE_BAD, "%s: %s", name, plumb_error_message(failure));
    }
    plumb_error_free(failure);
    arena_free(&e.pool);
    return works;
}

static plumb_error *examine(arena *pool, const char *name, bool *works)
{
    const plumb_runner_options options = {sizeof options, true, 60, &console_observer};
    runtime *opened = NULL;
    plumb_error *failure = runtime_open(pool, name, NULL, &options, false, &opened);
    *works = !failure;
    if (failure) {
        plumb_error *err = show_failure(pool, name, opened, failure);
        plumb_error_free(failure);
        return err;
    }
    console_printf(TONE_GOOD, "%s: %s %s", name, opened->module.title, opened->info.version);
    if (opened->library)
        console_printf(TONE_PLAIN, "    Library   %s", opened->library);
    if (opened->info.devices)
        console_printf(TONE_PLAIN, "    Devices   %s", opened->info.devices);
    if (opened->info.warning)
        console_printf(TONE_WARNING, "%s %s is not supported: %s", opened->module.title,
                       opened->info.version, opened->info.warning);
    return NULL;
}

static plumb_error *doctor(arguments *args, int *exit_code)
{
    static const char *const kernels[] = {"portable", "AVX2", "AVX-512"};
    name_list names = args->operands;
    if (!names.count) {
        TRY(modules_list(&args->pool, &names));
        TRY(devices_list(&args->pool, &names));
    }
    console_printf(TONE_INFO, "Plumb %s | %d core%s | %s kernels", plumb_version(),
                   parallel_cores(), text_plural((size_t)parallel_cores()),
                   kernels[cpu_best_level()]);
    for (size_t i = 0; i < names.count; i++) {
        /* TensorFlow is large and serves no ONNX model, so it is installed only by name. */
        bool wanted = args->operands.count || strcmp(names.items[i], "tf") != 0, works = false;
        bool installing = wanted && (args_has(args, "--install") || may_autoinstall());
        arena pool = {0};
        bool device;
        TRY(runner_is_engine(&args->pool, names.items[i], &device));
        plumb_error *err = installing && !device ? install_if_missing(&pool, names.items[i]) : NULL;
        if (device)
            works = examine_device(names.items[i]);
        else if (!err)
            err = examine(&pool, names.items[i], &works);
        arena_free(&pool);
        TRY(err);
        if (!works && ((installing && !device) || args->operands.count))
            *exit_code = EXIT_COULD_NOT_RUN;
    }
    return NULL;
}

static const flag_group install_flags = {
    "Installing",
    (const flag[]){
        {"--install", TAKES_NONE, NULL,
         "Install what is missing, with pip, into a folder of Plumb's own; tf only if it is "
         "named."},
        {0},
    },
};

const command doctor_command = {
    .name = "doctor",
    .operands = "[RUNNER...]",
    .least_operands = 0,
    .most_operands = SIZE_MAX,
    .summary = "Show which runtimes are found, and how to install the others. The exit code is 2 "
               "if one that is named, or was to be installed, does not work.",
    .groups = (const flag_group *const[]){&install_flags, &log_flags, NULL},
    .examples = "  plumb doctor\n"
                "  plumb doctor --install openvino\n",
    .run = doctor,
};
