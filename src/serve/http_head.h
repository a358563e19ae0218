/* The head of an HTTP/1 message, and the call that a request asks for. */
#ifndef SERVE_HTTP_HEAD_H
#define SERVE_HTTP_HEAD_H

#include "protocol/codec.h"

enum { MOST_HEAD_BYTES = 32 << 10 };

/* Its spans lie in the head. */
typedef struct {
    span verb, path, authorization;
    size_t body_size, json_size;
    coding body_coding, reply_coding;
    bool chunked, expects_continue, is_http_1_0;
    bool says_close, closes; /* The second also holds for HTTP/1.0 without keep-alive. */
    bool has_origin;         /* It comes from a web page. */
    size_t status;           /* Of a reply. */
} http_head;

/* How many bytes a head takes, with its empty line, or 0 if that has not come. */
size_t http_head_size(span bytes);
/* After a failure, where the request ends is not known. */
plumb_error *http_head_parse(span text, http_head *out);
/* Its body_size is SIZE_MAX if it does not say. */
plumb_error *http_reply_parse(span text, http_head *out);
/* Sets *status if the error's own is not the right one. The name and version are still encoded. */
plumb_error *http_route(const http_head *head, rpc *call, span *name, span *version, int *status);
/* The size that the line before a chunk gives, if it is valid. */
bool chunk_line_size(span line, size_t *out);
/* False unless it is all digits, and fits. */
bool span_to_size(span digits, unsigned base, size_t *out);

#endif
