#include "canned_curl.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <stdarg.h>

#include "base/library.h"

static struct {
    arena *pool;
    span answer;
    curl_write_callback take_header, take_body;
    void *transfer;
} canned;

void curl_will_answer(arena *pool, span answer)
{
    canned.pool = pool;
    canned.answer = answer;
}

static CURLcode set_option(CURL *handle, CURLoption option, ...)
{
    va_list value;
    va_start(value, option);
    if (option == CURLOPT_HEADERFUNCTION)
        canned.take_header = va_arg(value, curl_write_callback);
    else if (option == CURLOPT_WRITEFUNCTION)
        canned.take_body = va_arg(value, curl_write_callback);
    else if (option == CURLOPT_WRITEDATA)
        canned.transfer = va_arg(value, void *);
    va_end(value);
    return CURLE_OK;
}

static CURLcode get_status(CURL *handle, CURLINFO info, ...)
{
    va_list value;
    va_start(value, info);
    *va_arg(value, long *) = 200;
    va_end(value);
    return CURLE_OK;
}

static bool hand_over(curl_write_callback take, span bytes)
{
    bytes = fuzz_copy(canned.pool, bytes);
    return take((char *)bytes.data, 1, bytes.size, canned.transfer) == bytes.size;
}

static CURLcode perform(CURL *handle)
{
    for (span lines = fuzz_take(&canned.answer, "\n--\n"); lines.size;)
        if (!hand_over(canned.take_header, fuzz_take(&lines, "\n")))
            return CURLE_WRITE_ERROR;
    return hand_over(canned.take_body, canned.answer) ? CURLE_OK : CURLE_WRITE_ERROR;
}

WRAP(library_bind_system);

/* The functions that reach no network are the real ones. */
plumb_error *__wrap_library_bind_system(const char *file, const char *package,
                                        const char *const *names, void *functions)
{
    typedef void (*any_function)(void);
    any_function *bound = (any_function *)functions;
    TRY(__real_library_bind_system(file, package, names, functions));
    for (size_t i = 0; names[i]; i++) {
        if (strcmp(names[i], "curl_easy_setopt") == 0)
            bound[i] = (any_function)set_option;
        else if (strcmp(names[i], "curl_easy_getinfo") == 0)
            bound[i] = (any_function)get_status;
        else if (strcmp(names[i], "curl_easy_perform") == 0)
            bound[i] = (any_function)perform;
    }
    return NULL;
}
