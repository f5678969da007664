/* librvk runs compiled models (.rvk files) on Vulkan devices. docs/c-api.md is its manual.
 *
 * Errors. A function that can fail returns a status, and rvk_error_message() then says why. None throws or
 * aborts. What a function gives back through a pointer is set only with RVK_OK.
 *
 * Threads. Any thread may use a device, a model or a tensor, also at the same time as others. One thread at a
 * time may use a session. No handle may be in use while it is freed.
 *
 * Lifetimes. Handles may be freed in any order, and freeing NULL does nothing. Text and paths are UTF-8. */
#ifndef RVK_H_
#define RVK_H_

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(RVK_BUILDING)
#define RVK_API __declspec(dllexport)
#elif defined(_WIN32)
#define RVK_API __declspec(dllimport)
#else
#define RVK_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Each later version only adds to this header, so a program needs rvk_version() >= RVK_VERSION. */
#define RVK_VERSION 1
RVK_API uint32_t rvk_version(void);

typedef int32_t rvk_status;
enum {
  RVK_OK = 0,
  RVK_NOT_READY = 1,           /* rvk_wait ran out of time. The run goes on. */
  RVK_ERROR_INPUT = 2,         /* An argument, or an input of the model, is wrong. */
  RVK_ERROR_MODEL = 3,         /* The file cannot be read, is damaged, or is of a newer format. */
  RVK_ERROR_UNSUPPORTED = 4,   /* The device lacks a feature, or a size passes its limits. */
  RVK_ERROR_DEVICE = 5,        /* There is no loader or no such device, or the driver failed. */
  RVK_ERROR_DEVICE_LOST = 6,   /* Open the device again, and make new sessions and tensors. */
  RVK_ERROR_OUT_OF_MEMORY = 7, /* Of the host or of the device. Every handle stays usable. */
  RVK_ERROR_INTERNAL = 8       /* A fault of the library. Please report it. */
};

/* The cause of this thread's last failure, and its remedy. It lasts until the thread's next failure. */
RVK_API const char* rvk_error_message(void);

/* ---- Element types ---- */

typedef int32_t rvk_dtype;
enum {
  RVK_BOOL = 1, /* One byte, which is 0 or 1. */
  RVK_INT8,
  RVK_INT16,
  RVK_INT32,
  RVK_INT64,
  RVK_UINT8,
  RVK_UINT16,
  RVK_UINT32,
  RVK_UINT64,
  RVK_FLOAT16,
  RVK_BFLOAT16,
  RVK_FLOAT32,
  RVK_FLOAT64,
  RVK_COMPLEX64,
  RVK_COMPLEX128,
  RVK_FLOAT8_E3M4,
  RVK_FLOAT8_E4M3,
  RVK_FLOAT8_E4M3B11FNUZ,
  RVK_FLOAT8_E4M3FN,
  RVK_FLOAT8_E4M3FNUZ,
  RVK_FLOAT8_E5M2,
  RVK_FLOAT8_E5M2FNUZ,
  RVK_FLOAT8_E8M0FNU
};

/* NumPy's name for the type, and the bytes of one element. They are NULL and 0 for what is no type. */
RVK_API const char* rvk_dtype_name(rvk_dtype dtype);
RVK_API size_t rvk_dtype_size(rvk_dtype dtype);

/* ---- Devices ---- */

typedef struct rvk_device rvk_device;

typedef struct {
  const char* name;
  const char* driver;
  uint64_t memory_bytes;
  int32_t is_software; /* The driver runs on the CPU. */
} rvk_device_info;

/* The devices that have Vulkan 1.1, best first. There may be none. The list lasts until the process ends. */
RVK_API rvk_status rvk_list_devices(const rvk_device_info** devices, size_t* count);
RVK_API rvk_status rvk_device_open(size_t index, rvk_device** device);
RVK_API int32_t rvk_device_is_lost(const rvk_device* device);
RVK_API void rvk_device_free(rvk_device* device);

/* ---- Tensors that stay on a device ---- */

typedef struct rvk_tensor rvk_tensor;

/* The contents are undefined until they are written. */
RVK_API rvk_status rvk_tensor_create(rvk_device* device, rvk_dtype dtype, size_t rank, const int64_t* shape,
                                     rvk_tensor** tensor);
/* These copy the whole tensor, which has `size` bytes. No run that uses it may be under way. */
RVK_API rvk_status rvk_tensor_write(rvk_tensor* tensor, const void* data, size_t size);
RVK_API rvk_status rvk_tensor_read(const rvk_tensor* tensor, void* data, size_t size);
RVK_API void rvk_tensor_free(rvk_tensor* tensor);

/* ---- Models: checked files, which need no device ---- */

typedef struct rvk_model rvk_model;

typedef struct {
  const char* name;
  rvk_dtype dtype;
  size_t rank;
  const int64_t* shape;     /* A size that is not fixed is -1. */
  const char* const* sizes; /* Each size as text, such as "3", "batch" or "(tokens * 2)". */
} rvk_port;

/* An entry point. Most models have one, which is named "main". */
typedef struct {
  const char* name;
  size_t input_count;
  const rvk_port* inputs;
  size_t output_count;
  const rvk_port* outputs;
} rvk_entry;

/* The weights stay in the file, which is held open until the model is freed. */
RVK_API rvk_status rvk_model_open(const char* path, rvk_model** model);
/* The bytes are not copied, and must last until the model is freed. */
RVK_API rvk_status rvk_model_open_memory(const void* data, size_t size, rvk_model** model);
/* The list lasts as long as the model. */
RVK_API rvk_status rvk_model_entries(const rvk_model* model, const rvk_entry** entries, size_t* count);
RVK_API rvk_status rvk_model_find_entry(const rvk_model* model, const char* name, size_t* entry);
/* Copies an attachment, such as a language model's "tokenizer.json", to `data`, which has room for `*size`
 * bytes. It sets `*size` to the attachment's size, and with `data` NULL does only that. */
RVK_API rvk_status rvk_model_read_attachment(const rvk_model* model, const char* name, void* data,
                                             size_t* size);
RVK_API void rvk_model_free(rvk_model* model);

/* ---- Sessions: a model's weights, state and pipelines on one device ---- */

typedef struct rvk_session rvk_session;

/* An input or an output: dense elements in row-major order. Where `tensor` is set in an input, it stands for
 * all the other fields. An output that went into a tensor has that, and no `data`. */
typedef struct {
  rvk_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const void* data;
  rvk_tensor* tensor;
} rvk_array;

enum {
  /* Run the kernels one after another, and measure each for rvk_session_times. */
  RVK_TIMED = 1,
  /* Queue only a little work at a time, and the rest from rvk_wait. A run that is given up then ends soon. */
  RVK_PACED = 2,
  /* Let rvk_submit start the call once more while it is under way, so that the device never waits for the
   * host. rvk_wait then ends the earlier one. The entry point has only state to work on, and no inputs. */
  RVK_QUEUED = 4
};

/* One call of an entry point. Fields that are left zero take the usual meaning. */
typedef struct {
  size_t entry;
  size_t input_count;
  const rvk_array* inputs; /* In the order of the entry's inputs. */
  size_t into_count;       /* 0, or the number of outputs. */
  /* For each output, the tensor that takes it, or NULL. An updated KV cache may take its input's. */
  rvk_tensor* const* into;
  uint32_t flags;
} rvk_call;

/* A driver's compiled pipelines are kept in `cache_folder`, unless that is NULL. Processes may share it. */
RVK_API rvk_status rvk_session_create(const rvk_model* model, rvk_device* device, const char* cache_folder,
                                      rvk_session** session);
/* Waits for the work that is queued. */
RVK_API void rvk_session_free(rvk_session* session);

/* Runs a call to its end. `outputs` is set to one array for each output of the entry. The arrays and their
 * data belong to the session, and last until it is next prepared, started, reset or freed. They may be that
 * next call's inputs. */
RVK_API rvk_status rvk_run(rvk_session* session, const rvk_call* call, const rvk_array** outputs);

/* Starts a call, and returns at once. The host's inputs have then been copied. */
RVK_API rvk_status rvk_submit(rvk_session* session, const rvk_call* call);
#define RVK_FOREVER UINT64_MAX
/* Waits for the call that was started, and gives its outputs as rvk_run does. Where a size or a branch
 * depends on data, it is this function that starts the rest of the model. */
RVK_API rvk_status rvk_wait(rvk_session* session, uint64_t timeout_nanoseconds, const rvk_array** outputs);

/* Records the commands for a call's shapes ahead of its first run. Only scalar inputs need their data. */
RVK_API rvk_status rvk_prepare(rvk_session* session, const rvk_call* call);

/* Sets the model's state, such as a KV cache, back to its start. A call under way is given up. */
RVK_API rvk_status rvk_session_reset(rvk_session* session);

typedef struct {
  const char* kernel;
  const char* function; /* The call in the compiled module that the kernel serves. */
  size_t call;          /* The number of that call. */
  uint64_t bytes;       /* Of the kernel's tensors. */
  double seconds;
} rvk_kernel_time;

/* The device's time for each dispatch of the last run, which had RVK_TIMED. They last as its outputs do. */
RVK_API rvk_status rvk_session_times(rvk_session* session, const rvk_kernel_time** times, size_t* count);

#ifdef __cplusplus
}
#endif

#endif /* RVK_H_ */
