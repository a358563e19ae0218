#ifndef FORMAT_REPORT_VERSION_H
#define FORMAT_REPORT_VERSION_H

/* The version of the JSON reports. Keys are only ever added within one. */
enum { REPORT_VERSION = 1 };

#endif
