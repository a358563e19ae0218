/* The stages for images. A Mat is height, width and channels; a Tensor has the channels first. */
#include <dlfcn.h>
#include <math.h>

#include "base/ascii.h"
#include "engine/device_buffer.h"
#include "pipe/picture.h"
#include "pipe/pipe.h"
#include "plumb/image.h"
#include "runner/locate.h"
#include "tensor/transform.h"

enum { MOST_CHANNELS = 4, MOST_SIDE = 1 << 14, MOST_PIXELS = 1 << 28 };
enum { USUAL_MAT_PIXELS = 100000000, USUAL_TENSOR_PIXELS = 25000000 };

typedef struct image_stage image_stage;
struct image_stage {
    plumb_error *(*apply)(const image_stage *stage, const plumb_value *data,
                          plumb_request *request);
    bool bgr, planar;
    int64_t most_pixels, height, width, padding;
    const plumb_image_decoder *decoder;
    resizer *resize;
    bool stays_on_gpu;  /* It computes on the GPU that its data is on. */
    space *gpu;         /* Where its result goes in any case, or NULL. */
    bool decodes_there; /* JPEG, that is. */
    const plumb_observer *observer;
};

static plumb_error *image_run(void *state, plumb_request *const *requests, size_t count)
{
    const image_stage *stage = state;
    for (size_t i = 0; i < count; i++)
        TRY(stage->apply(stage, plumb_request_get(requests[i], "data"), requests[i]));
    return NULL;
}

static size_t element_size(const picture *p)
{
    return p->dtype == PLUMB_UINT8 ? 1 : sizeof(float);
}

/* NULL if the stage is to compute on the host. */
static space *site_of(const image_stage *stage, const plumb_tensor *data)
{
    space *s = stage->stays_on_gpu ? tensor_space(data) : NULL;
    bool elsewhere = s && stage->gpu && strcmp(s->info.memory, stage->gpu->info.memory) != 0;
    return s && s->api.redraw && !elsewhere ? s : NULL;
}

static plumb_error *picture_of(const image_stage *stage, const plumb_value *data, picture *out)
{
    const plumb_tensor *t = plumb_value_tensor(data);
    int skipped = t && t->rank == 4 && t->dims[0] == 1, rank = t ? t->rank - skipped : 0;
    bool fine = (rank == 2 || rank == 3) && t->count &&
                (t->dtype == PLUMB_UINT8 || t->dtype == PLUMB_FLOAT32);
    if (fine) {
        const int64_t *d = t->dims + skipped;
        size_t last = rank == 3 ? (size_t)d[2] : 1;
        bool planar = rank == 3 && (skipped ? d[0] <= MOST_CHANNELS : last > MOST_CHANNELS);
        *out = planar ? (picture){t->dtype, (size_t)d[0], (size_t)d[1], last, 1}
                      : (picture){t->dtype, 1, (size_t)d[0], (size_t)d[1], last};
        out->pitch = out->width * out->channels;
        fine =
            out->planes * out->channels <= MOST_CHANNELS && out->height * out->width <= MOST_PIXELS;
    }
    if (!fine)
        return error_wrong_value("data", data,
                                 "an image: uint8 or float32, HxWxC or 1xCxHxW, with up to 4 "
                                 "channels and 2^28 pixels");
    if (!(out->space = site_of(stage, t)))
        return plumb_tensor_data(t, (const void **)&out->data);
    out->data = t->on_device->address;
    return NULL;
}

/* Gives the picture its data, in its space. */
static plumb_error *picture_allocate(picture *p, int rank, const int64_t *dims, plumb_tensor **out)
{
    if (!p->space)
        return tensor_alloc(p->dtype, rank, dims, out, (uint8_t **)&p->data);
    TRY(device_tensor_new(p->space, p->dtype, rank, dims, out));
    p->data = (*out)->on_device->address;
    return NULL;
}

/* The same, as a Tensor or as a Mat. */
static plumb_error *picture_allocate_as(picture *p, bool planar, plumb_tensor **out)
{
    int64_t h = (int64_t)p->height, w = (int64_t)p->width, c = (int64_t)(p->planes * p->channels);
    p->planes = planar ? (size_t)c : 1;
    p->channels = planar ? 1 : (size_t)c;
    p->pitch = p->width * p->channels;
    return picture_allocate(p, 3 + planar, planar ? (int64_t[]){1, c, h, w} : (int64_t[]){h, w, c},
                            out);
}

/* A tensor for the picture, with the axes that `like` has. */
static plumb_error *picture_new(const plumb_tensor *like, picture *p, plumb_tensor **out)
{
    int64_t dims[4];
    bool planar = p->planes > 1 || (like->rank == 4 && like->dims[1] == 1) ||
                  (like->rank == 3 && like->dims[2] > MOST_CHANNELS);
    int rows = like->rank == 2 ? 0 : like->rank - (planar ? 2 : 3);
    memcpy(dims, like->dims, (size_t)like->rank * sizeof *dims);
    dims[rows] = (int64_t)p->height;
    dims[rows + 1] = (int64_t)p->width;
    p->pitch = p->width * p->channels;
    return picture_allocate(p, like->rank, dims, out);
}

static picture plane_of(const picture *p, size_t index)
{
    picture plane = *p;
    plane.planes = 1;
    plane.data = (char *)p->data + index * p->height * p->pitch * element_size(p);
    return plane;
}

#define REARRANGE(type) \
    for (size_t c = 0; c < channels; c++) \
        for (size_t i = 0; i < pixels; i++) \
    ((type *)to)[to_planes ? c * pixels + i : i * channels + c] = \
        ((const type *)p->data)[p->planes > 1 ? source[c] * pixels + i : i * channels + source[c]]

/* Copies it with the channels first or last, and perhaps with red and blue changed over. */
static plumb_error *rearrange(const picture *p, bool to_planes, bool swaps, void *restrict to)
{
    size_t channels = p->planes * p->channels, pixels = p->height * p->width;
    const size_t source[] = {swaps ? 2 : 0, 1, swaps ? 0 : 2, 3};
    if (p->space)
        return rearrange_on_device(p, to_planes, swaps, to);
    if (p->dtype == PLUMB_UINT8)
        REARRANGE(uint8_t);
    else
        REARRANGE(float);
    return NULL;
}

/* Takes the image, and the error of filling it. */
static plumb_error *answer(const image_stage *stage, plumb_request *request, plumb_tensor *image,
                           plumb_error *err)
{
    plumb_tensor *there = NULL;
    if (!err && (!stage->gpu || image->on_device))
        return request_answer(request, image);
    err = err ? err : device_tensor_upload(stage->gpu, image, &there);
    plumb_tensor_free(image);
    return err ? err : request_answer(request, there);
}

static plumb_error *change_layout(const image_stage *stage, const plumb_value *data,
                                  plumb_request *request)
{
    plumb_tensor *result;
    picture from = {0};
    TRY(picture_of(stage, data, &from));
    picture to = from;
    TRY(picture_allocate_as(&to, stage->planar, &result));
    return answer(stage, request, result, rearrange(&from, stage->planar, false, to.data));
}

static plumb_error *set_color(const image_stage *stage, plumb_request *request)
{
    return plumb_request_set(request, "color", plumb_value_of_text(stage->bgr ? "bgr" : "rgb"));
}

static plumb_error *convert_color(const image_stage *stage, const plumb_value *data,
                                  plumb_request *request)
{
    plumb_string color = plumb_value_bytes(plumb_request_get(request, "color"));
    bool bgr = color.size == 3 && ascii_strncasecmp(color.data, "bgr", 3) == 0;
    plumb_tensor *result;
    picture p = {0};
    if (!bgr && (color.size != 3 || ascii_strncasecmp(color.data, "rgb", 3) != 0))
        return error_invalid("the request must say its `color`, rgb or bgr; the decoders set that");
    TRY(picture_of(stage, data, &p));
    if (p.planes * p.channels < 3)
        return error_wrong_value("data", data, "an image of 3 or 4 channels");
    TRY(set_color(stage, request));
    if (bgr == stage->bgr)
        return plumb_request_set(request, "result", plumb_value_retain(data));
    picture to = p;
    TRY(picture_new(plumb_value_tensor(data), &to, &result));
    return answer(stage, request, result, rearrange(&p, p.planes > 1, true, to.data));
}

typedef struct {
    const image_stage *stage;
    plumb_tensor *image;
    plumb_error *err;
} decoding;

static uint8_t *make_room(void *context, size_t height, size_t width)
{
    decoding *d = context;
    uint8_t *pixels = NULL;
    if ((double)height * (double)width > (double)d->stage->most_pixels)
        d->err = error_invalid("the image has %zux%zu pixels, and max_pixels is %zu", width, height,
                               (size_t)d->stage->most_pixels);
    else
        d->err = tensor_alloc(PLUMB_UINT8, 3, (int64_t[]){(int64_t)height, (int64_t)width, 3},
                              &d->image, &pixels);
    return d->err ? NULL : pixels;
}

/* NULL leaves the file to the host, whose decoder alone says what is wrong with one. */
static plumb_tensor *decode_on_gpu(const image_stage *stage, plumb_string file)
{
    picture p = {PLUMB_UINT8, 1, .channels = 3, .space = stage->gpu};
    plumb_tensor *image = NULL;
    if (!stage->decoder->vouch(file.data, file.size, (size_t)stage->most_pixels, &p.height,
                               &p.width))
        return NULL;
    plumb_error *err = picture_allocate_as(&p, stage->planar, &image);
    if (!err && !(err = decode_on_device(file, stage->bgr, &p)))
        return image;
    observe_log(stage->observer, PLUMB_LOG_DETAIL, "A JPEG is left to the CPU: %s",
                plumb_error_message(err));
    plumb_error_free(err);
    plumb_tensor_free(image);
    return NULL;
}

static plumb_error *decode(const image_stage *stage, const plumb_value *data,
                           plumb_request *request)
{
    plumb_string bytes = plumb_value_bytes(data);
    const plumb_tensor *tensor = plumb_value_tensor(data);
    decoding d = {stage};
    if (tensor && tensor->dtype == PLUMB_UINT8 && tensor->rank == 1) {
        TRY(plumb_tensor_data(tensor, (const void **)&bytes.data));
        bytes.size = tensor->size;
    } else if (!bytes.data) {
        return error_wrong_value("data", data, "the bytes of a JPEG or PNG file");
    }
    plumb_image_job task = {sizeof task, bytes.data, bytes.size, stage->bgr, make_room, &d};
    d.image = stage->decodes_there ? decode_on_gpu(stage, bytes) : NULL;
    if (!d.image && !stage->decoder->decode(&task)) {
        plumb_tensor_free(d.image);
        request_fail_softly(request, d.err ? d.err : error_invalid("%s", task.cause));
        return NULL;
    }
    if (stage->planar && !d.image->on_device) {
        TRY(request_answer(request, d.image));
        TRY(change_layout(stage, plumb_request_get(request, "result"), request));
    } else {
        TRY(answer(stage, request, d.image, NULL));
    }
    return set_color(stage, request);
}

/* Gives the corner of `to` that the image takes if it keeps its aspect. */
static plumb_error *find_corner(const picture *from, const picture *to, plumb_request *request,
                                picture *corner)
{
    double ratio =
        fmin((double)to->height / (double)from->height, (double)to->width / (double)from->width);
    plumb_tensor *back;
    corner->height = (size_t)fmax(round((double)from->height * ratio), 1);
    corner->width = (size_t)fmax(round((double)from->width * ratio), 1);
    double factors[] = {(double)from->width / (double)corner->width,
                        (double)from->height / (double)corner->height};
    TRY(plumb_tensor_new(PLUMB_FLOAT64, 1, &(int64_t){2}, factors, &back));
    plumb_error *err = plumb_request_set(request, "inverse_trans", plumb_value_of_tensor(back));
    plumb_tensor_free(back);
    return err;
}

static plumb_error *resize_on_host(const image_stage *stage, const picture *from, const picture *to,
                                   picture corner)
{
    size_t padded = stage->padding >= 0 ? to->planes * to->height * to->pitch : 0;
    if (to->dtype == PLUMB_UINT8)
        memset(to->data, (int)stage->padding, padded);
    for (size_t i = 0; to->dtype == PLUMB_FLOAT32 && i < padded; i++)
        ((float *)to->data)[i] = (float)stage->padding;
    for (size_t i = 0; i < from->planes; i++) {
        picture source = plane_of(from, i);
        corner.data = plane_of(to, i).data;
        TRY(stage->resize(&source, &corner));
    }
    return NULL;
}

static plumb_error *resize(const image_stage *stage, const plumb_value *data,
                           plumb_request *request)
{
    plumb_tensor *result;
    picture from = {0};
    TRY(picture_of(stage, data, &from));
    if (stage->resize == resize_as_pillow && from.dtype != PLUMB_UINT8)
        return error_wrong_value("data", data, "uint8");
    picture to = {stage->resize == resize_as_torch ? PLUMB_FLOAT32 : from.dtype,
                  from.planes,
                  (size_t)stage->height,
                  (size_t)stage->width,
                  from.channels,
                  .space = from.space};
    TRY(picture_new(plumb_value_tensor(data), &to, &result));
    picture corner = to;
    plumb_error *err = stage->padding >= 0 ? find_corner(&from, &to, request, &corner) : NULL;
    if (!err)
        err = from.space ? resize_on_device(&from, &to, &corner, (uint8_t)stage->padding)
                         : resize_on_host(stage, &from, &to, corner);
    return answer(stage, request, result, err);
}

static plumb_error *keep(void *pipe, image_stage stage, void **out)
{
    image_stage *kept;
    TRY(ARENA_NEW(&((plumb_pipe *)pipe)->pool, kept, 1));
    *kept = stage;
    *out = kept;
    return NULL;
}

/* One of two words. Leaves *second alone if the key is not there. */
static plumb_error *read_choice(const plumb_stage_setup *setup, const char *key, const char *a,
                                const char *b, bool *second)
{
    const char *word = plumb_stage_option(setup, key);
    if (word && !names_match(word, a) && !names_match(word, b))
        return error_invalid("%s is '%s', and must be %s or %s", key, word, a, b);
    *second = word ? names_match(word, b) : *second;
    return NULL;
}

/* Without a GPU the image stays on the host, as the model does. */
static plumb_error *find_gpu(plumb_pipe *pipe, const plumb_stage_setup *setup, space **out)
{
    int64_t gpu = -1;
    TRY(setting_to_integer("device_id", plumb_stage_option(setup, "device_id"), -1, 1023, &gpu));
    const char *memory = arena_printf(&pipe->pool, "cuda:%d", (int)MAX(gpu, 0));
    plumb_error *err = memory ? space_find(memory, out) : error_no_memory();
    if (!err || gpu >= 0 || plumb_error_code(err) != PLUMB_NOT_INSTALLED)
        return err;
    plumb_error_free(err);
    *out = NULL;
    return NULL;
}

static bool open_jpeg(const space *gpu, const plumb_stage_setup *setup)
{
    const plumb_observer *observer = setup->first ? NULL : setup->observer;
    const char *title = NULL;
    plumb_error *err = gpu->api.jpeg_open ? gpu->api.jpeg_open(gpu->device, &title)
                                          : plumb_error_new(PLUMB_NOT_INSTALLED,
                                                            "Plumb was built without nvjpeg.h");
    bool opened = !err;
    observe_log(observer, PLUMB_LOG_INFO, "Node '%s' decodes JPEG %s %s", setup->node,
                opened ? "with" : "on the CPU:", opened ? title : plumb_error_message(err));
    plumb_error_free(err);
    return opened;
}

static plumb_error *open_decoder(plumb_pipe *pipe, const plumb_stage_setup *setup,
                                 image_stage stage, void **out)
{
    const plumb_image_decoder *(*entry)(void);
    const char *path;
    TRY(setting_to_integer("max_pixels", plumb_stage_option(setup, "max_pixels"), 1, MOST_PIXELS,
                           &stage.most_pixels));
    TRY(decoder_locate(&pipe->pool, "cpu", &path));
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    void *symbol = library ? dlsym(library, "plumb_image_entry") : NULL;
    if (!symbol)
        return plumb_error_new(PLUMB_NOT_INSTALLED, "images cannot be decoded: %s",
                               path ? dlerror()
                                    : "Plumb was built without libjpeg-turbo and libpng");
    memcpy((void *)&entry, (const void *)&symbol, sizeof entry);
    stage.decoder = entry();
    return keep(pipe, stage, out);
}

static plumb_error *open_decode_mat(void *pipe, plumb_stage_setup *setup, void **out)
{
    return open_decoder(pipe, setup, (image_stage){decode, true, false, USUAL_MAT_PIXELS}, out);
}

static plumb_error *open_decode_tensor(void *pipe, plumb_stage_setup *setup, void **out)
{
    image_stage stage = {decode, false, true, USUAL_TENSOR_PIXELS, .observer = setup->observer};
    bool gpu = true;
    TRY(read_choice(setup, "color", "rgb", "bgr", &stage.bgr));
    TRY(read_choice(setup, "data_format", "hwc", "nchw", &stage.planar));
    TRY(read_choice(setup, "device", "cpu", "gpu", &gpu));
    if (gpu)
        TRY(find_gpu(pipe, setup, &stage.gpu));
    stage.decodes_there = stage.gpu && open_jpeg(stage.gpu, setup);
    return open_decoder(pipe, setup, stage, out);
}

static plumb_error *open_resize(void *pipe, const plumb_stage_setup *setup, resizer *how, bool pads,
                                bool stays_on_gpu, void **out)
{
    const char *keys[] = {pads ? "max_h" : "resize_h", pads ? "max_w" : "resize_w"};
    image_stage stage = {resize, .padding = pads ? 0 : -1, .resize = how, stays_on_gpu};
    int64_t *sizes[] = {&stage.height, &stage.width};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (!plumb_stage_option(setup, keys[i]))
            return error_invalid("it needs the key `%s`", keys[i]);
        TRY(setting_to_integer(keys[i], plumb_stage_option(setup, keys[i]), 1, MOST_SIDE,
                               sizes[i]));
    }
    if (pads)
        TRY(setting_to_integer("pad_value", plumb_stage_option(setup, "pad_value"), 0, 255,
                               &stage.padding));
    return keep(pipe, stage, out);
}

#define OPEN_RESIZE(name, how, pads, stays_on_gpu) \
    static plumb_error *name(void *pipe, plumb_stage_setup *setup, void **out) \
    { \
        return open_resize(pipe, setup, how, pads, stays_on_gpu, out); \
    }

OPEN_RESIZE(open_resize_mat, resize_as_opencv, false, false)
OPEN_RESIZE(open_resize_tensor, resize_as_torch, false, true)
OPEN_RESIZE(open_pillow_mat, resize_as_pillow, false, false)
OPEN_RESIZE(open_pillow_tensor, resize_as_pillow, false, true)
OPEN_RESIZE(open_pad_mat, resize_as_opencv, true, false)
OPEN_RESIZE(open_pad_tensor, resize_as_torch, true, true)

static plumb_error *open_color(void *pipe, const plumb_stage_setup *setup, bool stays_on_gpu,
                               void **out)
{
    image_stage stage = {convert_color, .stays_on_gpu = stays_on_gpu};
    if (!plumb_stage_option(setup, "color"))
        return error_invalid("it needs the key `color`, rgb or bgr");
    TRY(read_choice(setup, "color", "rgb", "bgr", &stage.bgr));
    return keep(pipe, stage, out);
}

static plumb_error *open_color_mat(void *pipe, plumb_stage_setup *setup, void **out)
{
    return open_color(pipe, setup, false, out);
}

static plumb_error *open_color_tensor(void *pipe, plumb_stage_setup *setup, void **out)
{
    return open_color(pipe, setup, true, out);
}

static plumb_error *open_to_mat(void *pipe, plumb_stage_setup *setup, void **out)
{
    (void)setup;
    return keep(pipe, (image_stage){change_layout}, out);
}

static plumb_error *open_to_host(void *pipe, plumb_stage_setup *setup, void **out)
{
    (void)setup;
    return keep(pipe, (image_stage){change_layout, .planar = true}, out);
}

static plumb_error *open_to_gpu(void *pipe, plumb_stage_setup *setup, void **out)
{
    image_stage stage = {change_layout, .planar = true, .stays_on_gpu = true};
    TRY(find_gpu(pipe, setup, &stage.gpu));
    return keep(pipe, stage, out);
}

/* A model takes its batch from the host in one copy, so an image goes up only if that is asked. */
static plumb_error *open_to_tensor(void *pipe, plumb_stage_setup *setup, void **out)
{
    bool gpu = false;
    if (!plumb_stage_option(setup, "device"))
        return keep(pipe, (image_stage){change_layout, .planar = true, .stays_on_gpu = true}, out);
    TRY(read_choice(setup, "device", "cpu", "gpu", &gpu));
    return (gpu ? open_to_gpu : open_to_host)(pipe, setup, out);
}

#define STAGE(name, opener, ...) {0, name, KEYS(__VA_ARGS__), .open = (opener), .run = image_run}

const plumb_stage image_stages[] = {
    STAGE("DecodeMat", open_decode_mat, "max_pixels", NULL),
    STAGE("DecodeTensor", open_decode_tensor, "max_pixels", "color", "data_format", "device",
          "device_id", NULL),
    STAGE("ResizeMat", open_resize_mat, "resize_h", "resize_w", NULL),
    STAGE("ResizeTensor", open_resize_tensor, "resize_h", "resize_w", NULL),
    STAGE("PillowResizeMat", open_pillow_mat, "resize_h", "resize_w", NULL),
    STAGE("PillowResizeTensor", open_pillow_tensor, "resize_h", "resize_w", NULL),
    STAGE("ResizePadMat", open_pad_mat, "max_h", "max_w", "pad_value", NULL),
    STAGE("ResizePadTensor", open_pad_tensor, "max_h", "max_w", "pad_value", NULL),
    STAGE("CvtColorMat", open_color_mat, "color", NULL),
    STAGE("CvtColorTensor", open_color_tensor, "color", NULL),
    STAGE("Mat2Tensor", open_to_tensor, "device", "device_id", NULL),
    STAGE("Mat2CpuTensor", open_to_host, NULL),
    STAGE("Mat2GpuTensor", open_to_gpu, "device_id", NULL),
    STAGE("Tensor2Mat", open_to_mat, NULL),
    {0},
};
