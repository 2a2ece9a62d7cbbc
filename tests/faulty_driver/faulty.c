// An OpenCL 1.1 library for tests. It passes the work to PoCL, under the limits and with the faults
// that FAULTY_CL describes, and aborts on any call, query or flag that 1.1 lacks.
// README.md in this folder lists the settings.

#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 110
#include <CL/cl.h>
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define MAX_DEVICES 8
#define MAX_SETTINGS 32
#define NV_CAPABILITY_MAJOR 0x4000
#define NV_CAPABILITY_MINOR 0x4001

// Each device has a platform of its own, and one address stands for both.
typedef struct {
    cl_device_id real;
    char *settings[MAX_SETTINGS];
    atomic_long batches;
    // The contexts that were made before the last loss are dead.
    atomic_int losses;
    // When the work given so far will be done, in seconds.
    double busy_until;
} Device;

// A context, queue, program, kernel or event. Buffers are PoCL's own.
typedef struct {
    void *real;
    Device *device;
    int losses;
    // Of programs and their kernels.
    char *source, *options;
    bool stale;
    // A kernel's first argument; in a queue, that of its last launch.
    cl_uint slice[4];
    // What a queue's launches since its last read have earned.
    bool wrong, nan;
    // Of queues: the slice's time that has not been flushed to the device.
    double unflushed;
    // Of queues and events.
    double done_at;
} Object;

static void *loader;
static Device devices[MAX_DEVICES];
static int device_count;
static atomic_bool any_lost;
static pthread_mutex_t timeline = PTHREAD_MUTEX_INITIALIZER;

#define REAL(function) ((__typeof__(&function))dlsym(loader, #function))
#define OBJECT(handle) ((Object *)(handle))

static void record(const char *format, ...) {
    const char *path = getenv("FAULTY_CL_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (!log) return;
    va_list arguments;
    va_start(arguments, format);
    fprintf(log, "%d ", getpid());
    vfprintf(log, format, arguments);
    fputc('\n', log);
    va_end(arguments);
    fclose(log);
}

static _Noreturn void die(int by, const char *why) {
    record("%s %s", by == SIGABRT ? "abort" : "crash", why);
    fprintf(stderr, "faulty driver: %s\n", why);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(by, SIG_DFL);
    raise(by);
    abort();
}

static _Noreturn void hang(const char *where) {
    record("hang %s", where);
    for (;;) pause();
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

// ---- Settings

static const char *text(const Device *device, const char *key, const char *otherwise) {
    const size_t length = strlen(key);
    for (char *const *setting = device->settings; *setting; setting++) {
        if (strncmp(*setting, key, length)) continue;
        if ((*setting)[length] == '=') return *setting + length + 1;
        if ((*setting)[length] == 0) return "";
    }
    return otherwise;
}

static double number(const Device *device, const char *key, double otherwise) {
    const char *value = text(device, key, NULL);
    return value ? atof(value) : otherwise;
}

static bool has(const Device *device, const char *key) { return text(device, key, NULL); }

static bool is(const Device *device, const char *key, const char *value) {
    return !strcmp(text(device, key, ""), value);
}

// Whether the fault `key` names this program.
static bool strikes(const Object *program, const char *key) {
    const char *part = text(program->device, key, NULL);
    return part && strstr(program->options, part);
}

static void dimensions(const Device *device, size_t sizes[3]) {
    sscanf(text(device, "dims", "512x512x64"), "%zux%zux%zu", sizes, sizes + 1, sizes + 2);
}

static size_t kernel_group(const Device *device) {
    return number(device, "kernel-group", number(device, "group", 512));
}

static void start(void) {
    // Khronos's loader splits this list in the process's own environment, which children inherit.
    char *drivers = getenv("OCL_ICD_FILENAMES");
    if (drivers) record("drivers %s", drivers);
    if (drivers) drivers[strcspn(drivers, ":")] = 0;
    loader = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    cl_platform_id platforms[MAX_DEVICES];
    cl_device_id real[MAX_DEVICES];
    cl_uint platform_count = 0, real_count = 0;
    if (loader) REAL(clGetPlatformIDs)(MAX_DEVICES, platforms, &platform_count);
    for (cl_uint i = 0; i < platform_count && i < MAX_DEVICES && !real_count; i++) {
        char name[256] = "";
        REAL(clGetPlatformInfo)(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
        if (strstr(name, "Portable Computing Language"))
            REAL(clGetDeviceIDs)(platforms[i], CL_DEVICE_TYPE_ALL, MAX_DEVICES, real, &real_count);
    }
    char *rest = strdup(getenv("FAULTY_CL") ? getenv("FAULTY_CL") : "");
    while (rest && real_count && device_count < MAX_DEVICES) {
        Device *device = &devices[device_count];
        device->real = real[device_count++ % real_count];
        char *settings = strsep(&rest, ";");
        for (int i = 0; settings && i < MAX_SETTINGS - 1; i++) device->settings[i] = strsep(&settings, ",");
    }
}

// ---- Objects

static bool is_dead(const void *handle) { return OBJECT(handle)->losses != OBJECT(handle)->device->losses; }

static void *refuse(cl_int *status, cl_int code) {
    if (status) *status = code;
    return NULL;
}

// A new object takes after its parent.
static void *wrap(void *real, const void *parent) {
    if (!real) return NULL;
    Object *object = malloc(sizeof *object);
    *object = *OBJECT(parent);
    object->real = real;
    return object;
}

#define ALIVE(handle) if (is_dead(handle)) return CL_OUT_OF_RESOURCES
#define CAN_CREATE(handle) if (is_dead(handle)) return refuse(status, CL_OUT_OF_RESOURCES)

#define RELEASE(function, Handle)                    \
    cl_int function(Handle handle) {                 \
        const bool dead = is_dead(handle);           \
        REAL(function)(OBJECT(handle)->real);        \
        free(handle);                                \
        return dead ? CL_OUT_OF_RESOURCES : CL_SUCCESS; \
    }

RELEASE(clReleaseContext, cl_context)
RELEASE(clReleaseCommandQueue, cl_command_queue)
RELEASE(clReleaseProgram, cl_program)
RELEASE(clReleaseKernel, cl_kernel)
RELEASE(clReleaseEvent, cl_event)

cl_int clReleaseMemObject(cl_mem buffer) {
    const cl_int code = REAL(clReleaseMemObject)(buffer);
    return any_lost ? CL_OUT_OF_RESOURCES : code;
}

// ---- Platforms and devices

static cl_int answer(const void *value, size_t size, size_t room, void *to, size_t *written) {
    if (to && room < size) return CL_INVALID_VALUE;
    if (to) memcpy(to, value, size);
    if (written) *written = size;
    return CL_SUCCESS;
}

#define ANSWER(Type, value) return answer(&(Type){value}, sizeof(Type), room, to, written)
#define ANSWER_TEXT(value) return answer(value, strlen(value) + 1, room, to, written)

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id *to, cl_uint *count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    for (int i = 0; to && i < device_count && i < (int)room; i++) to[i] = (cl_platform_id)&devices[i];
    if (count) *count = device_count;
    return CL_SUCCESS;
}

cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info query, size_t room, void *to, size_t *written) {
    (void)platform;
    switch (query) {
    case CL_PLATFORM_PROFILE: ANSWER_TEXT("FULL_PROFILE");
    case CL_PLATFORM_VERSION: ANSWER_TEXT("OpenCL 1.1 faulty");
    case CL_PLATFORM_NAME:
    case CL_PLATFORM_VENDOR: ANSWER_TEXT("Faulty");
    case CL_PLATFORM_EXTENSIONS: ANSWER_TEXT("");
    default: die(SIGABRT, "a platform query that OpenCL 1.1 lacks");
    }
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *to, cl_uint *count) {
    (void)type;
    const Device *device = (Device *)platform;
    if (is(device, "list", "crash")) die(SIGSEGV, "listing");
    if (is(device, "list", "hang")) hang("listing");
    if (is(device, "list", "error")) return CL_OUT_OF_HOST_MEMORY;
    if (count) *count = !is(device, "list", "empty");
    if (is(device, "list", "empty")) return CL_DEVICE_NOT_FOUND;
    if (to && room) *to = (cl_device_id)device;
    return CL_SUCCESS;
}

cl_int clGetDeviceInfo(cl_device_id id, cl_device_info query, size_t room, void *to, size_t *written) {
    const Device *device = (Device *)id;
    size_t sizes[3];
    switch (query) {
    case CL_DEVICE_NAME: ANSWER_TEXT(text(device, "name", "Faulty 210"));
    case CL_DEVICE_VENDOR: ANSWER_TEXT("Faulty");
    case CL_DEVICE_VENDOR_ID: ANSWER(cl_uint, 0);
    case CL_DRIVER_VERSION: ANSWER_TEXT(text(device, "driver", "1.0"));
    case CL_DEVICE_VERSION: ANSWER_TEXT("OpenCL 1.1 faulty");
    case CL_DEVICE_OPENCL_C_VERSION: ANSWER_TEXT("OpenCL C 1.1");
    case CL_DEVICE_EXTENSIONS: ANSWER_TEXT(has(device, "nvidia") ? "cl_nv_device_attribute_query" : "");
    case CL_DEVICE_PLATFORM: ANSWER(cl_platform_id, (cl_platform_id)device);
    case CL_DEVICE_TYPE: ANSWER(cl_device_type, is(device, "type", "cpu") ? CL_DEVICE_TYPE_CPU : CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_HOST_UNIFIED_MEMORY: ANSWER(cl_bool, is(device, "type", "cpu") || is(device, "type", "integrated"));
    case CL_DEVICE_MAX_WORK_GROUP_SIZE: ANSWER(size_t, number(device, "group", 512));
    case CL_DEVICE_LOCAL_MEM_SIZE: ANSWER(cl_ulong, number(device, "local", 16 << 10));
    case CL_DEVICE_LOCAL_MEM_TYPE: ANSWER(cl_uint, is(device, "type", "cpu") ? CL_GLOBAL : CL_LOCAL);
    case CL_DEVICE_GLOBAL_MEM_SIZE: ANSWER(cl_ulong, number(device, "memory", 512 << 20));
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: ANSWER(cl_ulong, number(device, "buffer", 128 << 20));
    case NV_CAPABILITY_MAJOR: ANSWER(cl_uint, 1);
    case NV_CAPABILITY_MINOR: ANSWER(cl_uint, 2);
    case CL_DEVICE_MAX_WORK_ITEM_SIZES:
        dimensions(device, sizes);
        return answer(sizes, sizeof sizes, room, to, written);
    default:
        if (query > CL_DEVICE_OPENCL_C_VERSION) die(SIGABRT, "a device query that OpenCL 1.1 lacks");
        return REAL(clGetDeviceInfo)(device->real, query, room, to, written);
    }
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count, const cl_device_id *ids,
                           void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *status) {
    Device *device = (Device *)ids[0];
    if (properties || count != 1) return refuse(status, CL_INVALID_VALUE);
    if (device->losses && has(device, "forever")) return refuse(status, CL_DEVICE_NOT_AVAILABLE);
    record("context %d", (int)(device - devices));
    const Object parent = {.device = device, .losses = device->losses};
    return wrap(REAL(clCreateContext)(NULL, 1, &device->real, notify, data, status), &parent);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id id, cl_command_queue_properties properties,
                                      cl_int *status) {
    CAN_CREATE(context);
    if (properties >= CL_QUEUE_PROFILING_ENABLE << 1) die(SIGABRT, "a queue property that OpenCL 1.1 lacks");
    return wrap(REAL(clCreateCommandQueue)(OBJECT(context)->real, ((Device *)id)->real, properties, status), context);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *status) {
    CAN_CREATE(context);
    if (flags >= CL_MEM_COPY_HOST_PTR << 1) die(SIGABRT, "a buffer flag that OpenCL 1.1 lacks");
    if (size > number(OBJECT(context)->device, "buffer", 128 << 20)) return refuse(status, CL_INVALID_BUFFER_SIZE);
    return REAL(clCreateBuffer)(OBJECT(context)->real, flags, size, host, status);
}

// ---- Programs. A binary is the driver's version and then the source, since PoCL is slow to make its own.

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts, const size_t *lengths,
                                     cl_int *status) {
    CAN_CREATE(context);
    if (count != 1) return refuse(status, CL_INVALID_VALUE);
    Object *program = wrap(REAL(clCreateProgramWithSource)(OBJECT(context)->real, 1, texts, lengths, status), context);
    if (program) program->source = lengths && lengths[0] ? strndup(texts[0], lengths[0]) : strdup(texts[0]);
    return (cl_program)program;
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id *ids, const size_t *lengths,
                                     const unsigned char **binaries, cl_int *statuses, cl_int *status) {
    (void)count, (void)ids, (void)statuses;
    CAN_CREATE(context);
    const Device *device = OBJECT(context)->device;
    if (has(device, "refuse-binaries")) return refuse(status, CL_INVALID_BINARY);
    const char *binary = (const char *)binaries[0];
    if (!lengths[0] || binary[lengths[0] - 1] || !strchr(binary, '\n')) die(SIGSEGV, "loading a damaged binary");
    const char *source = strchr(binary, '\n') + 1, *driver = text(device, "driver", "1.0");
    Object *program = OBJECT(clCreateProgramWithSource(context, 1, &source, NULL, status));
    if (!program) return NULL;
    program->options = "binary";
    program->stale = has(device, "stale-binaries") || strncmp(binary, driver, strlen(driver));
    return (cl_program)program;
}

cl_int clBuildProgram(cl_program handle, cl_uint count, const cl_device_id *ids, const char *options,
                      void (*notify)(cl_program, void *), void *data) {
    (void)count, (void)ids, (void)notify, (void)data;
    ALIVE(handle);
    Object *program = OBJECT(handle);
    const bool compiles = !program->options;
    program->options = strdup(options ? options : "");
    record("%s %s", compiles ? "compile" : "load", program->options);
    const char *standard = strstr(program->options, "-cl-std=");
    if (standard && strncmp(standard, "-cl-std=CL1.1", 13)) die(SIGABRT, "a language newer than OpenCL C 1.1");
    if (compiles && has(program->device, "chatter")) dprintf(STDOUT_FILENO, "1 warning generated.");
    if (strikes(program, "crash-build")) die(SIGSEGV, "building");
    if (strikes(program, "hang-build")) hang("building");
    if (strikes(program, "fail-build")) return CL_BUILD_PROGRAM_FAILURE;
    // PoCL on x86 has no half arithmetic, so a kernel that needs it fails here.
    char *strict;
    if (asprintf(&strict, "%s%s", standard ? "" : "-cl-std=CL1.1 ", program->options) < 0) return CL_OUT_OF_HOST_MEMORY;
    const cl_int code = REAL(clBuildProgram)(program->real, 1, &program->device->real, strict, NULL, NULL);
    free(strict);
    return code;
}

cl_int clGetProgramBuildInfo(cl_program handle, cl_device_id id, cl_program_build_info query, size_t room, void *to,
                             size_t *written) {
    ALIVE(handle);
    if (query > CL_PROGRAM_BUILD_LOG) die(SIGABRT, "a build query that OpenCL 1.1 lacks");
    if (query == CL_PROGRAM_BUILD_LOG && strikes(OBJECT(handle), "fail-build")) ANSWER_TEXT("internal compiler error");
    return REAL(clGetProgramBuildInfo)(OBJECT(handle)->real, ((Device *)id)->real, query, room, to, written);
}

cl_int clGetProgramInfo(cl_program handle, cl_program_info query, size_t room, void *to, size_t *written) {
    ALIVE(handle);
    const Object *program = OBJECT(handle);
    const char *driver = text(program->device, "driver", "1.0");
    if (query > CL_PROGRAM_BINARIES) die(SIGABRT, "a program query that OpenCL 1.1 lacks");
    if (query == CL_PROGRAM_BINARY_SIZES) ANSWER(size_t, strlen(driver) + strlen(program->source) + 2);
    if (query != CL_PROGRAM_BINARIES) return REAL(clGetProgramInfo)(program->real, query, room, to, written);
    if (to) sprintf(*(char **)to, "%s\n%s", driver, program->source);
    if (written) *written = sizeof(char *);
    return CL_SUCCESS;
}

// ---- Kernels

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *status) {
    CAN_CREATE(program);
    return wrap(REAL(clCreateKernel)(OBJECT(program)->real, name, status), program);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id id, cl_kernel_work_group_info query, size_t room,
                                void *to, size_t *written) {
    ALIVE(kernel);
    if (query > CL_KERNEL_PRIVATE_MEM_SIZE) die(SIGABRT, "a kernel query that OpenCL 1.1 lacks");
    if (query == CL_KERNEL_WORK_GROUP_SIZE) ANSWER(size_t, kernel_group((Device *)id));
    return REAL(clGetKernelWorkGroupInfo)(OBJECT(kernel)->real, ((Device *)id)->real, query, room, to, written);
}

cl_int clSetKernelArg(cl_kernel handle, cl_uint index, size_t size, const void *value) {
    ALIVE(handle);
    Object *kernel = OBJECT(handle);
    if (index == 0 && value && size == sizeof kernel->slice) memcpy(kernel->slice, value, size);
    return REAL(clSetKernelArg)(kernel->real, index, size, value);
}

// ---- Commands

// Wraps a command's event, if the caller asked for one.
static cl_int enqueued(cl_int code, cl_command_queue queue, cl_event *event) {
    if (code == CL_SUCCESS && event) *event = wrap(*event, queue);
    return code;
}

// Gives the device the time that a pass over the slice takes. A watchdog sees all between two flushes as one.
static void occupy(Object *queue) {
    Device *device = queue->device;
    const double seconds = 1e-6 * number(device, "slow", 0) * queue->slice[1];
    queue->unflushed += seconds;
    if (queue->unflushed > 1e-3 * number(device, "watchdog", INFINITY)) die(SIGABRT, "the watchdog reset the device");
    pthread_mutex_lock(&timeline);
    device->busy_until = fmax(device->busy_until, now()) + seconds;
    queue->done_at = fmax(queue->done_at, device->busy_until);
    pthread_mutex_unlock(&timeline);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue handle, cl_kernel launched, cl_uint rank, const size_t *offset,
                              const size_t *global, const size_t *local, cl_uint waits, const cl_event *list,
                              cl_event *event) {
    ALIVE(handle);
    Object *queue = OBJECT(handle), *kernel = OBJECT(launched);
    const Device *device = queue->device;
    if (waits || list) return CL_INVALID_EVENT_WAIT_LIST;
    size_t sizes[3], items = 1;
    dimensions(device, sizes);
    for (cl_uint i = 0; local && i < rank; i++) {
        if (local[i] > sizes[i]) return CL_INVALID_WORK_ITEM_SIZE;
        if (global[i] % local[i]) return CL_INVALID_WORK_GROUP_SIZE;
        items *= local[i];
    }
    if (items > kernel_group(device)) return CL_INVALID_WORK_GROUP_SIZE;
    cl_ulong bytes = 0;
    REAL(clGetKernelWorkGroupInfo)(kernel->real, device->real, CL_KERNEL_LOCAL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    if (bytes > number(device, "local", 16 << 10)) return CL_OUT_OF_RESOURCES;

    if (strikes(kernel, "crash-run")) die(SIGSEGV, "running");
    if (strikes(kernel, "hang-run")) hang("running");
    queue->wrong |= kernel->stale || strikes(kernel, "wrong-run");
    queue->nan |= strikes(kernel, "nan-run");
    if (memcmp(queue->slice, kernel->slice, sizeof queue->slice)) {
        memcpy(queue->slice, kernel->slice, sizeof queue->slice);
        occupy(queue);
    }
    return enqueued(REAL(clEnqueueNDRangeKernel)(queue->real, kernel->real, rank, offset, global, local, 0, NULL, event),
                    handle, event);
}

// Waits for the time of a queue or an event.
static void linger(const Object *object) {
    while (now() < object->done_at)
        if (!has(object->device, "nvidia")) usleep(200);
}

// `results` are four floats for each board, then the logits.
static void spoil(const Object *queue, float *results, size_t count, bool wrong, bool nan) {
    const size_t boards = queue->slice[2];
    const bool only_last = is(queue->device, "slot", "last") && boards && 4 * boards <= count;
    const size_t from = only_last ? 4 * (boards - 1) : 0, to = only_last ? 4 * boards : count;
    const float noise = number(queue->device, "noise", 0);
    for (size_t i = 0; i < count; i++) results[i] += i % 2 ? noise : -noise;
    for (size_t i = from; i < to; i++) {
        if (wrong) results[i] += i % 4 == 0 ? 3 : -3;
        if (nan) results[i] = NAN;
    }
}

// Each read ends a batch.
cl_int clEnqueueReadBuffer(cl_command_queue handle, cl_mem buffer, cl_bool blocks, size_t offset, size_t size, void *to,
                           cl_uint waits, const cl_event *list, cl_event *event) {
    ALIVE(handle);
    Object *queue = OBJECT(handle);
    Device *device = queue->device;
    const long batch = size < number(device, "least-read", 0) ? -1 : ++device->batches;
    if (batch == number(device, "lose", 0)) {
        record("lost %d", (int)(device - devices));
        REAL(clFinish)(queue->real);
        any_lost = true;
        device->losses++;
        return CL_OUT_OF_RESOURCES;
    }
    if (batch == number(device, "stall", 0)) queue->done_at = INFINITY;
    const bool lasts = batch <= number(device, "until", INFINITY);
    const bool wrong = queue->wrong || (lasts && batch >= number(device, "wrong", INFINITY));
    const bool nan = queue->nan || (lasts && batch >= number(device, "nan", INFINITY));
    const bool spoils = wrong || nan || has(device, "noise");
    const cl_int code = REAL(clEnqueueReadBuffer)(queue->real, buffer, blocks || spoils, offset, size, to, waits, list, event);
    if (code == CL_SUCCESS && spoils) spoil(queue, to, size / sizeof(float), wrong, nan);
    queue->wrong = queue->nan = false;
    memset(queue->slice, 0, sizeof queue->slice);
    if (blocks) linger(queue);
    return enqueued(code, handle, event);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                            const void *from, cl_uint waits, const cl_event *list, cl_event *event) {
    ALIVE(queue);
    if (has(OBJECT(queue)->device, "stall-write")) OBJECT(queue)->done_at = INFINITY;
    if (blocks) linger(OBJECT(queue));
    return enqueued(REAL(clEnqueueWriteBuffer)(OBJECT(queue)->real, buffer, blocks, offset, size, from, waits, list, event),
                    queue, event);
}

void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_map_flags flags, size_t offset,
                         size_t size, cl_uint waits, const cl_event *list, cl_event *event, cl_int *status) {
    CAN_CREATE(queue);
    if (flags >= CL_MAP_WRITE << 1) die(SIGABRT, "a map flag that OpenCL 1.1 lacks");
    if (blocks) linger(OBJECT(queue));
    void *host = REAL(clEnqueueMapBuffer)(OBJECT(queue)->real, buffer, blocks, flags, offset, size, waits, list, event, status);
    if (host) enqueued(CL_SUCCESS, queue, event);
    return host;
}

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void *host, cl_uint waits, const cl_event *list,
                               cl_event *event) {
    ALIVE(queue);
    return enqueued(REAL(clEnqueueUnmapMemObject)(OBJECT(queue)->real, buffer, host, waits, list, event), queue, event);
}

cl_int clFlush(cl_command_queue queue) {
    ALIVE(queue);
    OBJECT(queue)->unflushed = 0;
    return REAL(clFlush)(OBJECT(queue)->real);
}

cl_int clFinish(cl_command_queue queue) {
    // Even on a dead context: PoCL must not go on with memory that the caller will now free.
    const cl_int code = REAL(clFinish)(OBJECT(queue)->real);
    ALIVE(queue);
    OBJECT(queue)->unflushed = 0;
    linger(OBJECT(queue));
    return code;
}

cl_int clWaitForEvents(cl_uint count, const cl_event *events) {
    for (cl_uint i = 0; i < count; i++) {
        ALIVE(events[i]);
        const cl_int code = REAL(clWaitForEvents)(1, (cl_event *)&OBJECT(events[i])->real);
        if (code != CL_SUCCESS) return code;
        linger(OBJECT(events[i]));
    }
    return CL_SUCCESS;
}

cl_int clGetEventInfo(cl_event event, cl_event_info query, size_t room, void *to, size_t *written) {
    ALIVE(event);
    if (query == CL_EVENT_COMMAND_EXECUTION_STATUS && now() < OBJECT(event)->done_at) ANSWER(cl_int, CL_RUNNING);
    return REAL(clGetEventInfo)(OBJECT(event)->real, query, room, to, written);
}

// ---- The calls of OpenCL 1.2 and later. An old driver's table has no entry for them.

#define NEWER(function) void function(void) { die(SIGABRT, #function " is newer than OpenCL 1.1"); }

NEWER(clCompileProgram) NEWER(clCreateImage) NEWER(clCreateProgramWithBuiltInKernels) NEWER(clCreateSubDevices)
NEWER(clEnqueueBarrierWithWaitList) NEWER(clEnqueueFillBuffer) NEWER(clEnqueueFillImage)
NEWER(clEnqueueMarkerWithWaitList) NEWER(clEnqueueMigrateMemObjects) NEWER(clGetExtensionFunctionAddressForPlatform)
NEWER(clGetKernelArgInfo) NEWER(clLinkProgram) NEWER(clReleaseDevice) NEWER(clRetainDevice)
NEWER(clUnloadPlatformCompiler)

NEWER(clCreateCommandQueueWithProperties) NEWER(clCreatePipe) NEWER(clCreateSamplerWithProperties)
NEWER(clEnqueueSVMFree) NEWER(clEnqueueSVMMap) NEWER(clEnqueueSVMMemcpy) NEWER(clEnqueueSVMMemFill)
NEWER(clEnqueueSVMUnmap) NEWER(clGetPipeInfo) NEWER(clSetKernelArgSVMPointer) NEWER(clSetKernelExecInfo)
NEWER(clSVMAlloc) NEWER(clSVMFree)

NEWER(clCloneKernel) NEWER(clCreateProgramWithIL) NEWER(clEnqueueSVMMigrateMem) NEWER(clGetDeviceAndHostTimer)
NEWER(clGetHostTimer) NEWER(clGetKernelSubGroupInfo) NEWER(clSetDefaultDeviceCommandQueue)
NEWER(clSetProgramReleaseCallback) NEWER(clSetProgramSpecializationConstant)

NEWER(clCreateBufferWithProperties) NEWER(clCreateImageWithProperties) NEWER(clSetContextDestructorCallback)
