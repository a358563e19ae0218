#include "debug/check_files.h"

#include "base/writer.h"

plumb_error *check_files_save(const check_subject *subject, const char *candidate,
                              const char *info_path)
{
    if (subject->inputs)
        TRY(plumb_data_save(subject->inputs, subject->inputs_path));
    if (subject->candidate)
        TRY(plumb_model_save(subject->candidate, candidate, NULL));
    return info_path ? file_save(info_path, subject->info, strlen(subject->info)) : NULL;
}
