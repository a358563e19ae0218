/* A fault as a folder that a runtime's makers can use without Plumb. */
#include <sys/utsname.h>

#include "base/path.h"
#include "base/text.h"
#include "base/writer.h"
#include "format/json.h"
#include "report/diagnosis.h"

static const char script_start[] = "\"\"\"Runs model.onnx on inputs.npz, and exits 1 if the "
                                   "results are not those in expected.npz.\"\"\"\n\n"
                                   "import sys\nfrom pathlib import Path\n\nimport numpy as np\n\n"
                                   "HERE = Path(__file__).resolve().parent\n";

static const char onnxruntime_function[] =
    "def run(path, feeds):\n"
    "    import onnxruntime as ort\n\n"
    "    print(\"ONNX Runtime\", ort.__version__)\n"
    "    levels = {\"none\": \"DISABLE_ALL\", \"basic\": \"ENABLE_BASIC\", \"extended\": "
    "\"ENABLE_EXTENDED\"}\n"
    "    level = levels.get(KEYS.get(\"opt\", \"\").lower(), \"ENABLE_ALL\")\n"
    "    options = ort.SessionOptions()\n"
    "    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, \"ORT_\" + level)\n"
    "    options.intra_op_num_threads = int(KEYS.get(\"threads\", 0))\n"
    "    options.enable_mem_pattern = KEYS.get(\"mem_pattern\") != \"0\"\n"
    "    if \"custom_ops\" in KEYS:\n"
    "        options.register_custom_ops_library(KEYS[\"custom_ops\"])\n"
    "    own = {key[9:]: value for key, value in KEYS.items() if key.startswith(\"provider.\")}\n"
    "    for key, value in KEYS.items():\n"
    "        if \".\" in key and not key.startswith(\"provider.\"):\n"
    "            options.add_session_config_entry(key, value)\n"
    "    providers = [\n"
    "        next(name for name in ort.get_available_providers() if part.lower() in name.lower())\n"
    "        for part in KEYS.get(\"providers\", \"cpu\").split(\"+\")\n"
    "    ]\n"
    "    session = ort.InferenceSession(path, options, [(providers[0], own), *providers[1:]])\n"
    "    results = [session.run(None, inputs) for inputs in feeds][-1]\n"
    "    return dict(zip([out.name for out in session.get_outputs()], results))\n";

static const char openvino_function[] =
    "def run(path, feeds):\n"
    "    import openvino as ov\n\n"
    "    print(\"OpenVINO\", ov.get_version())\n"
    "    config = {key: value for key, value in KEYS.items() if key.isupper()}\n"
    "    config.setdefault(\"INFERENCE_PRECISION_HINT\", \"f32\")\n"
    "    if \"threads\" in KEYS:\n"
    "        config.setdefault(\"INFERENCE_NUM_THREADS\", KEYS[\"threads\"])\n"
    "    model = ov.Core().compile_model(path, KEYS.get(\"device\", \"CPU\"), config)\n"
    "    request = model.create_infer_request()\n"
    "    for inputs in feeds:\n"
    "        request.start_async(inputs)  # With one thread, infer() swallows errors.\n"
    "        request.wait()\n"
    "    results = request.results\n"
    "    return {name: value for port, value in results.items() for name in port.get_names()}\n";

static const char script_end[] =
    "\n\nfound = run(str(HERE / \"model.onnx\"), [dict(np.load(HERE / name)) for name in INPUTS])\n"
    "for name, sequence in list(found.items()):\n"
    "    if isinstance(sequence, list):\n"
    "        found.update({f\"{name}[{i}]\": part for i, part in enumerate(sequence)})\n"
    "        found[name + \".length\"] = len(sequence)\n"
    "wrong = False\n"
    "for name, expected in np.load(HERE / \"expected.npz\").items():\n"
    "    value = np.asarray(found.get(name, []))\n"
    "    if value.shape != expected.shape:\n"
    "        print(f\"{name}: the shape is {value.shape}, and should be {expected.shape}\")\n"
    "        wrong = True\n"
    "        continue\n"
    "    if expected.dtype.kind == \"f\":\n"
    "        off = ~np.isclose(value.astype(float), expected.astype(float), RTOL, ATOL, "
    "equal_nan=True)\n"
    "    else:\n"
    "        off = value != expected\n"
    "    print(f\"{name}: {off.sum()} of {off.size} elements are wrong\")\n"
    "    if off.any():\n"
    "        print(\"  found   \", value[off][:5], \"\\n  expected\", expected[off][:5])\n"
    "        wrong = True\n"
    "sys.exit(int(wrong))\n";

static void add_script(buffer *out, const fault *f, const runner_spec *suspect)
{
    bool openvino = strcmp(suspect->name, "openvino") == 0, trt = strcmp(suspect->name, "trt") == 0;
    bool known = openvino || trt || strcmp(suspect->name, "onnxrt") == 0;
    buffer_printf(out, "%sINPUTS = [%s\"inputs.npz\"]\n", script_start,
                  f->earlier ? "\"earlier.npz\", " : "");
    buffer_printf(out, "RTOL, ATOL = %.3g, %.3g  # What rounding explains.\nKEYS = {%s", f->rtol,
                  f->atol, trt ? "\"providers\": \"Tensorrt\", " : "");
    for (size_t i = 0; known && i < suspect->options.count; i++) {
        buffer_puts(out, i ? ", " : "");
        json_add_string(out, suspect->options.items[i].key);
        buffer_puts(out, ": ");
        json_add_string(out, suspect->options.items[i].value);
    }
    buffer_printf(
        out, "}\n\n\n%s%s%s",
        known ? ""
              : "# The fault showed on another runtime than this one. Put a call of that here.\n",
        openvino ? openvino_function : onnxruntime_function, script_end);
}

typedef struct {
    const char *spec, *runtime;
    bool is_engine, is_pass;
} suspect_info;

static suspect_info suspect_in(const plumb_diagnosis *d, const fault *f)
{
    const char *runtime = f->origin ? f->origin->tally->runtime : d->runtimes[1];
    return (suspect_info){f->origin ? f->origin->tally->name : d->specs[1],
                          runtime ? runtime : "A pass of Plumb's",
                          runtime && strstr(runtime, " engine"), !runtime};
}

static const char poison_note[] =
    "It was found with poisoned memory (poison=1), which the script does not have. If the script\n"
    "passes, the runtime touches memory that it should not: run the script under Valgrind.\n\n";

static void add_notes(buffer *out, const plumb_diagnosis *d, size_t index, const runner_spec *spec)
{
    const fault *f = &d->faults.items[index];
    suspect_info suspect = suspect_in(d, f);
    struct utsname machine = {0};
    buffer text = {0};
    bool poisoned = f->origin ? f->origin->tally->poisoned : spec_says(spec, "poison", "1");
    uname(&machine);
    buffer_printf(&text, "%s is wrong in ", suspect.runtime);
    phrase_culprits(&text, d, index);
    /* A node's name may hold a line break. */
    text_printable(out, buffer_text(&text), text.size);
    out->failed |= text.failed;
    buffer_clear(&text);
    buffer_puts(&text, ".\n\nOn inputs.npz, ");
    text_printable(&text, f->finding, strlen(f->finding));
    buffer_puts(&text, ".\n");
    phrase_optimizer(&text, f);
    buffer_printf(&text,
                  "%s\nTo see it: %s\n\n%smodel.onnx    cut from %s\ninputs.npz    "
                  "what those nodes are given there\nexpected.npz  what they give on %s\n%s\n",
                  f->level ? ".\n" : "",
                  f->origin && (suspect.is_engine || suspect.is_pass) ? f->origin->replay
                  : suspect.is_engine ? "plumb debug build model.onnx --load-inputs inputs.npz, "
                                        "with --runner for a device other than the CPU"
                                      : "python reproduce.py",
                  poisoned ? poison_note : "", path_name(f->origin ? f->model->path : d->model),
                  d->runtimes[0],
                  f->earlier ? "earlier.npz   what they are given in the run before\n" : "");
    if (f->origin)
        buffer_printf(&text, "Found by      %s\n", f->origin->replay);
    buffer_printf(&text,
                  "Suspect       %s (%s)\nTrusted       %s (%s)\nSystem        %s %s %s\nMade by   "
                  "    Plumb " PLUMB_VERSION "\n",
                  suspect.runtime, suspect.spec, d->runtimes[0], d->specs[0], machine.sysname,
                  machine.release, machine.machine);
    for (const char *line = buffer_text(&text); *line; line += strcspn(line, "\n") + 1) {
        text_printable(out, line, strcspn(line, "\n"));
        buffer_puts(out, "\n");
    }
    out->failed |= text.failed;
    buffer_free(&text);
}

static plumb_error *save_tensors(arena *pool, const plumb_tensors *tensors, const char *path)
{
    plumb_data *data;
    TRY(data_new_in(pool, PLUMB_DATA_INPUTS, &data));
    TRY(plumb_data_add_iteration(data, tensors));
    return plumb_data_save(data, path);
}

static plumb_error *save_fault(arena *pool, const plumb_diagnosis *d, size_t index,
                               const char *folder)
{
    enum { MODEL, INPUTS, EXPECTED, EARLIER, SCRIPT, NOTES };
    static const char *const names[] = {"model.onnx",  "inputs.npz",   "expected.npz",
                                        "earlier.npz", "reproduce.py", "README.txt"};
    const fault *f = &d->faults.items[index];
    const char *paths[COUNT_OF(names)];
    suspect_info suspect = suspect_in(d, f);
    runner_spec spec;
    if (index && !(folder = arena_printf(pool, "%s/fault-%zu", folder, index + 1)))
        return error_no_memory();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!(paths[i] = arena_printf(pool, "%s/%s", folder, names[i])))
            return error_no_memory();
        if (model_uses_file(f->model, paths[i]) || path_same_file(d->model, paths[i]))
            return error_invalid("the bug report would replace %s; name another folder", paths[i]);
    }
    TRY(spec_parse(pool, suspect.spec, &spec));
    TRY(path_make_folders(folder));
    TRY(plumb_model_save(f->model, paths[MODEL], NULL));
    TRY(save_tensors(pool, f->inputs, paths[INPUTS]));
    TRY(save_tensors(pool, f->expected, paths[EXPECTED]));
    if (f->earlier)
        TRY(save_tensors(pool, f->earlier, paths[EARLIER]));
    /* No script can run an engine without Plumb. */
    for (size_t i = suspect.is_engine || suspect.is_pass ? NOTES : SCRIPT; i < COUNT_OF(names);
         i++) {
        buffer text = {0};
        if (i == SCRIPT)
            add_script(&text, f, &spec);
        else
            add_notes(&text, d, index, &spec);
        const char *whole = buffer_finish(&text, pool);
        TRY(whole ? file_save(paths[i], whole, strlen(whole)) : error_no_memory());
    }
    return NULL;
}

plumb_error *plumb_diagnosis_save_faults(const plumb_diagnosis *diagnosis, const char *folder)
{
    arena pool = {0};
    plumb_error *err = NULL;
    for (size_t i = 0; i < diagnosis->faults.count && !err; i++)
        err = save_fault(&pool, diagnosis, i, folder);
    arena_free(&pool);
    return err;
}
