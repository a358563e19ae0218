/* What the four kinds of report have in common. */
#include "native.h"

typedef struct {
    const handle_kind *kind;
    const void *pointer;
} report;

/* Calls plumb_KIND_VERB for the report's kind. */
#define ASK(r, verb, ...) \
    ((r).kind == &result_kind      ? plumb_result_##verb(__VA_ARGS__) \
     : (r).kind == &findings_kind  ? plumb_findings_##verb(__VA_ARGS__) \
     : (r).kind == &diagnosis_kind ? plumb_diagnosis_##verb(__VA_ARGS__) \
                                   : plumb_study_##verb(__VA_ARGS__))

static bool use_report(call *c, PyObject *handle, report *out)
{
    const handle_kind *kind = handle_kind_of(handle);
    bool other = kind == &findings_kind || kind == &diagnosis_kind || kind == &study_kind;
    out->kind = other ? kind : &result_kind;
    return call_use(c, handle, out->kind, (void *)&out->pointer);
}

static PyObject *report_render(PyObject *module, PyObject *args)
{
    const field choice = {
        "format", 0, read_choice,
        (const char *[]){"text", "json", "html", "junit", "markdown", "csv", NULL}};
    PyObject *handle, *name;
    plumb_format format;
    report r;
    char *text = NULL;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &handle, &name) ? call_new() : NULL;
    bool fine = c && read_choice(c, name, &choice, &format) && use_report(c, handle, &r) &&
                CALL(c, ASK(r, render, r.pointer, format, &text));
    if (!fine)
        plumb_text_free(text);
    return call_end(c, fine ? text_take(text) : NULL);
}

static PyObject *report_save(PyObject *module, PyObject *args)
{
    PyObject *handle, *given;
    const char *path;
    report r;
    (void)module;
    call *c = PyArg_ParseTuple(args, "OO", &handle, &given) ? call_new() : NULL;
    bool fine = c && call_path(c, given, "path", &path) && use_report(c, handle, &r) &&
                CALL(c, ASK(r, save, r.pointer, path));
    return call_end(c, fine ? Py_NewRef(Py_None) : NULL);
}

static PyObject *report_passed(PyObject *module, PyObject *handle)
{
    report r;
    (void)module;
    call *c = call_new();
    bool fine = c && use_report(c, handle, &r);
    return call_end(c, fine ? PyBool_FromLong(ASK(r, passed, r.pointer)) : NULL);
}

PyMethodDef report_functions[] = {
    {"report_render", report_render, METH_VARARGS},
    {"report_save", report_save, METH_VARARGS},
    {"report_passed", report_passed, METH_O},
    {0},
};
