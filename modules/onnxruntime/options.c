/* From a runner's keys to session options. */
#include <string.h>

#include "ort.h"

#define PROVIDER_KEY "provider."

static plumb_error *set_level(const ort_runtime *runtime, OrtSessionOptions *session,
                              const char *value)
{
    static const struct {
        const char *name;
        GraphOptimizationLevel level;
    } levels[] = {{"none", ORT_DISABLE_ALL},
                  {"basic", ORT_ENABLE_BASIC},
                  {"extended", ORT_ENABLE_EXTENDED},
                  {"all", ORT_ENABLE_ALL}};
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        if (strcasecmp(value, levels[i].name) == 0)
            return ORT(runtime, SetSessionGraphOptimizationLevel, session, levels[i].level);
    return runtime->host->error(PLUMB_INVALID, "opt=%s is not none, basic, extended or all", value);
}

static plumb_error *read_switch(const ort_runtime *runtime, plumb_option option, bool *out)
{
    *out = strcmp(option.value, "1") == 0;
    return *out || strcmp(option.value, "0") == 0
               ? NULL
               : runtime->host->error(PLUMB_INVALID, "%s=%s is not 0 or 1", option.key,
                                      option.value);
}

static plumb_error *apply_key(const ort_runtime *runtime, OrtSessionOptions *session,
                              plumb_option option, ort_providers *providers)
{
    const char *key = option.key, *value = option.value;
    bool is_on;
    if (strcmp(key, "providers") == 0) {
        providers->names = value;
        return NULL;
    }
    if (strcmp(key, "tf32") == 0 || strcmp(key, PROVIDER_KEY "use_tf32") == 0)
        return read_switch(runtime, option, &providers->tf32);
    if (starts_with(key, PROVIDER_KEY))
        return ort_set_provider_option(runtime, providers, key + strlen(PROVIDER_KEY), value);
    if (strcmp(key, "opt") == 0)
        return set_level(runtime, session, value);
    if (strcmp(key, "arena") == 0) {
        TRY(read_switch(runtime, option, &is_on));
        return is_on ? ORT(runtime, EnableCpuMemArena, session)
                     : ORT(runtime, DisableCpuMemArena, session);
    }
    if (strcmp(key, "mem_pattern") == 0) {
        TRY(read_switch(runtime, option, &is_on));
        return is_on ? ORT(runtime, EnableMemPattern, session)
                     : ORT(runtime, DisableMemPattern, session);
    }
    if (strcmp(key, "custom_ops") == 0)
        return ORT(runtime, RegisterCustomOpsLibrary_V2, session, value);
    if (strchr(key, '.'))
        return ORT(runtime, AddSessionConfigEntry, session, key, value);
    return runtime->host->error(PLUMB_INVALID,
                                "there is no key '%s'; use opt, arena, mem_pattern, providers, "
                                "provider.OPTION, tf32, custom_ops, threads, library, model, or a "
                                "session setting with a dot in its name",
                                key);
}

static plumb_error *set_defaults(const ort_runtime *runtime, int threads,
                                 OrtSessionOptions *session)
{
    TRY(ORT(runtime, SetIntraOpNumThreads, session, threads));
    /* The arena never gives memory back, so outputs would count twice once they are copied. */
    TRY(ORT(runtime, DisableCpuMemArena, session));
    /* Its errors come back as statuses; it need not print them too. */
    TRY(ORT(runtime, SetSessionLogSeverityLevel, session, ORT_LOGGING_LEVEL_FATAL));
    /* Where only the weights of a product are quantized, it would round the other factor to int8.
     */
    TRY(ORT(runtime, AddSessionConfigEntry, session, "session.qdq_matmulnbits_accuracy_level",
            "0"));
    return ORT(runtime, AddSessionConfigEntry, session, "session.force_spinning_stop", "1");
}

plumb_error *ort_configure(const ort_runtime *runtime, const plumb_load_request *request,
                           OrtSessionOptions *session)
{
    ort_providers providers = {"cpu"};
    TRY(set_defaults(runtime, request->threads, session));
    for (size_t i = 0; i < request->option_count; i++)
        TRY(apply_key(runtime, session, request->options[i], &providers));
    return ort_add_providers(runtime, &providers, session);
}
