/* Rendering results to text. What the texts say is judged from Python. */
#include <stdio.h>

#include "check.h"

static void assert_saved_as(char *text, const char *path)
{
    static char saved[1 << 17];
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    saved[fread(saved, 1, sizeof saved - 1, file)] = 0;
    fclose(file);
    assert_string_equal(text, saved);
    plumb_text_free(text);
}

static plumb_result *run_once(void)
{
    plumb_result *result;
    ok(plumb_run(&(plumb_run_options){sizeof(plumb_run_options), DIGITS,
                                      .runners = {(const char *[]){"ref"}, 1}},
                 &result));
    return result;
}

static plumb_study *load_study(void)
{
    plumb_study *study;
    FILE *file = fopen("perf.csv", "w");
    assert_non_null(file);
    fputs("Concurrency,Inferences/Second,p50 latency,p99 latency\n1,90,9000,9900\n", file);
    fclose(file);
    ok(plumb_study_load("perf.csv", &study));
    return study;
}

TEST(each_kind_of_result_renders_what_it_saves)
{
    static const char *const paths[] = {[PLUMB_FORMAT_JSON] = "r.json", "r.html", "r.xml", "r.md"};
    plumb_search_options search = {sizeof search,
                                   {(const char *[]){"ref", "ref:precision=fp16"}, 2}};
    plumb_result *result = run_once();
    plumb_study *study = load_study();
    plumb_findings *findings;
    plumb_diagnosis *diagnosis;
    plumb_model *model;
    char *text;
    ok(plumb_model_load(DIGITS, NULL, &model));
    ok(plumb_check_batch(model, NULL, &findings));
    ok(plumb_debug_blame(model, &(plumb_blame_options){sizeof(plumb_blame_options), &search},
                         &diagnosis));
    plumb_model_free(model);
    for (plumb_format format = PLUMB_FORMAT_JSON; format <= PLUMB_FORMAT_MARKDOWN; format++) {
        ok(plumb_result_save(result, paths[format]));
        ok(plumb_result_render(result, format, &text));
        assert_saved_as(text, paths[format]);
        ok(plumb_findings_save(findings, paths[format]));
        ok(plumb_findings_render(findings, format, &text));
        assert_saved_as(text, paths[format]);
        ok(plumb_diagnosis_save(diagnosis, paths[format]));
        ok(plumb_diagnosis_render(diagnosis, format, &text));
        assert_saved_as(text, paths[format]);
        ok(plumb_study_save(study, paths[format]));
        ok(plumb_study_render(study, format, &text));
        assert_saved_as(text, paths[format]);
    }
    ok(plumb_study_save(study, "r.csv"));
    ok(plumb_study_render(study, PLUMB_FORMAT_CSV, &text));
    assert_saved_as(text, "r.csv");
    plumb_diagnosis_free(diagnosis);
    plumb_findings_free(findings);
    plumb_study_free(study);
    plumb_result_free(result);
}

TEST(a_format_that_a_result_lacks_is_refused)
{
    plumb_result *result = run_once();
    char *text;
    refused(plumb_result_render(result, PLUMB_FORMAT_CSV, &text), PLUMB_INVALID, "ask for JSON");
    assert_null(text);
    refused(plumb_result_render(NULL, PLUMB_FORMAT_TEXT, &text), PLUMB_INVALID, "NULL");
    refused(plumb_study_save(NULL, "r.json"), PLUMB_INVALID, "NULL");
    refused(plumb_result_save(result, "r.csv"), PLUMB_INVALID, ".json, .html, .xml or .md");
    plumb_result_free(result);
}

RUN_TESTS(cmocka_unit_test(each_kind_of_result_renders_what_it_saves),
          cmocka_unit_test(a_format_that_a_result_lacks_is_refused))
