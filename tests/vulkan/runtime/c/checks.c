/* Checks rvk.h from C, on the released model files. It also runs under Wine and qemu.
 *
 *   checks RELEASED_FOLDER CACHE_FOLDER */
#include "expect.h"

#define HOLDS(data, ...) EXPECT(!memcmp(data, (float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__})))

static const char *released, *cache;
static rvk_device* device;
static const rvk_array* outputs;
static const float kRows[] = {1, 1, 1, -5, 5, -1};
static const int64_t kTwoRows[] = {2, 3}, kOneRow[] = {1, 3};

static const char* path_of(int version) {
  static char path[4096];
  snprintf(path, sizeof(path), "%s/version%d.rvk", released, version);
  return path;
}

/* The session outlives its model. */
static rvk_session* session_of(int version) {
  rvk_model* model;
  rvk_session* session;
  OK(rvk_model_open(path_of(version), &model));
  OK(rvk_session_create(model, device, cache, &session));
  rvk_model_free(model);
  return session;
}

static rvk_array rows(const int64_t* shape, const void* data) {
  return (rvk_array){.dtype = RVK_FLOAT32, .rank = 2, .shape = shape, .data = data};
}

static rvk_status run(rvk_session* session, rvk_array input) {
  return rvk_run(session, &(rvk_call){.input_count = 1, .inputs = &input}, &outputs);
}

static void check_devices(void) {
  const rvk_device_info* devices;
  size_t count;
  EXPECT(rvk_version() >= RVK_VERSION);
  EXPECT(!strcmp(rvk_dtype_name(RVK_BFLOAT16), "bfloat16") && rvk_dtype_size(RVK_INT64) == 8);
  EXPECT(!rvk_dtype_name(0) && !rvk_dtype_size(-1) && !rvk_dtype_name(999));
  OK(rvk_list_devices(&devices, &count));
  EXPECT(count > 0 && devices[0].memory_bytes > 0);
  printf("%s, %s\n", devices[0].name, devices[0].driver);
  REFUSED(rvk_device_open(count, &device), RVK_ERROR_DEVICE, devices[0].name);
  OK(rvk_device_open(0, &device));
  EXPECT(!rvk_device_is_lost(device));
}

static void check_models(void) {
  static char bytes[1 << 16];
  FILE* file = fopen(path_of(1), "rb");
  EXPECT(file);
  const size_t size = fread(bytes, 1, sizeof(bytes), file);
  fclose(file);
  rvk_model* model = NULL;
  REFUSED(rvk_model_open_memory(bytes, size - 1, &model), RVK_ERROR_MODEL, "cut short");
  REFUSED(rvk_model_open(path_of(0), &model), RVK_ERROR_MODEL, "Cannot read");
  REFUSED(rvk_model_open(NULL, &model), RVK_ERROR_INPUT, "`path` is NULL");
  EXPECT(!model);
  OK(rvk_model_open_memory(bytes, size, &model));

  const rvk_entry* entry;
  size_t count, index;
  OK(rvk_model_entries(model, &entry, &count));
  EXPECT(count == 1 && !strcmp(entry->name, "main") && entry->input_count == 1 && entry->output_count == 1);
  const rvk_port* port = entry->inputs;
  EXPECT(port->dtype == RVK_FLOAT32 && port->rank == 2 && port->shape[0] == -1 && port->shape[1] == 3);
  EXPECT(!strcmp(port->sizes[0], entry->outputs->sizes[0]) && !strcmp(port->sizes[1], "3"));
  REFUSED(rvk_model_find_entry(model, "decode", &index), RVK_ERROR_INPUT, "Choose one of: main");

  rvk_session* session;
  OK(rvk_session_create(model, device, NULL, &session));
  rvk_model_free(model);
  memset(bytes, 0, size);
  OK(run(session, rows(kTwoRows, kRows)));
  HOLDS(outputs->data, 2, 0, 4, 0, 3, 2);
  rvk_session_free(session);
}

static void check_shapes_and_wrong_calls(void) {
  rvk_session* session = session_of(1);
  const rvk_array blank = rows(kTwoRows, NULL), good = rows(kOneRow, kRows);
  OK(rvk_prepare(session, &(rvk_call){.input_count = 1, .inputs = &blank}));
  REFUSED(run(session, blank), RVK_ERROR_INPUT, "has no data");
  REFUSED(run(session, rows((int64_t[]){3, 2}, kRows)), RVK_ERROR_INPUT, "has the shape [3, 2]");
  REFUSED(run(session, rows((int64_t[]){-1, 3}, kRows)), RVK_ERROR_INPUT, "no valid shape");
  REFUSED(run(session, rows(NULL, kRows)), RVK_ERROR_INPUT, "no valid shape");
  REFUSED(run(session, rows((int64_t[]){1LL << 50, 3}, kRows)), RVK_ERROR_UNSUPPORTED, "needs at least");
  REFUSED(run(session, rows((int64_t[]){INT64_MAX, 3}, kRows)), RVK_ERROR_INPUT, "does not fit 64 bits");
  REFUSED(run(session, (rvk_array){.dtype = RVK_INT32}), RVK_ERROR_INPUT, "has the dtype int32");
  REFUSED(rvk_run(session, &(rvk_call){0}, &outputs), RVK_ERROR_INPUT, "takes 1 inputs, but got 0");
  REFUSED(rvk_run(session, &(rvk_call){.input_count = 1}, &outputs), RVK_ERROR_INPUT, "points to none");
  REFUSED(rvk_run(session, &(rvk_call){.entry = 1}, &outputs), RVK_ERROR_INPUT, "no entry point 1");
  REFUSED(rvk_run(session, &(rvk_call){.flags = 64}, &outputs), RVK_ERROR_INPUT, "unknown flags");
  REFUSED(rvk_run(session, NULL, &outputs), RVK_ERROR_INPUT, "`call` is NULL");
  REFUSED(run(NULL, good), RVK_ERROR_INPUT, "`session` is NULL");

  OK(run(session, rows((int64_t[]){0, 3}, NULL)));
  EXPECT(outputs->rank == 2 && outputs->shape[0] == 0 && outputs->shape[1] == 3);
  OK(run(session, rows(kTwoRows, kRows)));
  /* An output is the next call's input, whole and then in part. */
  OK(run(session, *outputs));
  HOLDS(outputs->data, 3, 0, 7, 1, 1, 5);
  OK(run(session, rows(kOneRow, (const float*)outputs->data + 3)));
  HOLDS(outputs->data, 2, 0, 8);
  REFUSED(rvk_submit(session, &(rvk_call){0}), RVK_ERROR_INPUT, "takes 1 inputs");
  REFUSED(rvk_wait(session, 0, &outputs), RVK_ERROR_INPUT, "No call is under way");
  rvk_session_free(session);
}

static void check_submitting_and_timing(void) {
  rvk_session* session = session_of(2);
  const rvk_kernel_time* times;
  size_t count;
  REFUSED(rvk_wait(session, 0, &outputs), RVK_ERROR_INPUT, "No call is under way");
  /* The model branches on its second input, which it reads back from the device. */
  for (char adds = 0; adds < 2; ++adds) {
    float copy[6];
    memcpy(copy, kRows, sizeof(copy));
    const rvk_array inputs[] = {rows(kTwoRows, copy), {.dtype = RVK_BOOL, .data = &adds}};
    const rvk_call call = {.input_count = 2, .inputs = inputs, .flags = adds ? RVK_TIMED : RVK_PACED};
    OK(rvk_submit(session, &call));
    memset(copy, 0, sizeof(copy));
    REFUSED(rvk_submit(session, &call), RVK_ERROR_INPUT, "still under way");
    rvk_status status;
    while ((status = rvk_wait(session, 0, &outputs)) == RVK_NOT_READY) continue;
    OK(status);
    if (!adds) {
      HOLDS(outputs->data, -1, -1, -1, 5, -5, 1);
      REFUSED(rvk_session_times(session, &times, &count), RVK_ERROR_INPUT, "RVK_TIMED");
      continue;
    }
    HOLDS(outputs->data, 2, -1, 4, -4, 3, 2);
    OK(rvk_session_times(session, &times, &count));
    EXPECT(count == 1 && strstr(times->kernel, "add") && times->seconds >= 0 && times->bytes == 60);
    /* It is freed with this run under way. */
    OK(rvk_submit(session, &call));
  }
  rvk_session_free(session);
}

static void check_tensors(void) {
  rvk_session* session = session_of(1);
  rvk_tensor *a, *b, *small;
  float read[6];
  REFUSED(rvk_tensor_create(device, 0, 2, kTwoRows, &a), RVK_ERROR_INPUT, "no rvk_dtype");
  REFUSED(rvk_tensor_create(device, RVK_INT8, 1, (int64_t[]){-1}, &a), RVK_ERROR_INPUT, "no shape");
  OK(rvk_tensor_create(device, RVK_FLOAT32, 2, kTwoRows, &a));
  OK(rvk_tensor_create(device, RVK_FLOAT32, 2, kTwoRows, &b));
  OK(rvk_tensor_create(device, RVK_FLOAT32, 2, kOneRow, &small));
  REFUSED(rvk_tensor_write(a, kRows, 4), RVK_ERROR_INPUT, "has 24 bytes");
  OK(rvk_tensor_write(a, kRows, sizeof(kRows)));

  rvk_array input = {.tensor = a};
  rvk_tensor* into = b;
  const rvk_call call = {.input_count = 1, .inputs = &input, .into_count = 1, .into = &into};
  OK(rvk_run(session, &call, &outputs));
  EXPECT(outputs->tensor == b && !outputs->data);
  input = *outputs;
  REFUSED(rvk_run(session, &call, &outputs), RVK_ERROR_INPUT, "also an input");
  into = small;
  REFUSED(rvk_run(session, &call, &outputs), RVK_ERROR_INPUT, "a device tensor of float32[2, 3]");
  into = a;
  OK(rvk_submit(session, &call));
  rvk_tensor_free(b);
  OK(rvk_wait(session, RVK_FOREVER, &outputs));
  rvk_session_free(session);
  OK(rvk_tensor_read(a, read, sizeof(read)));
  HOLDS(read, 3, 0, 7, 1, 1, 5);
  rvk_tensor_free(a);
  rvk_tensor_free(small);
}

static void check_state(void) {
  rvk_model* model;
  rvk_session* session;
  size_t add, total;
  OK(rvk_model_open(path_of(3), &model));
  OK(rvk_model_find_entry(model, "add", &add));
  OK(rvk_model_find_entry(model, "total", &total));
  OK(rvk_session_create(model, device, cache, &session));
  rvk_model_free(model);
  rvk_device_free(device);
  const rvk_array input = {.dtype = RVK_FLOAT32, .rank = 1, .shape = (int64_t[]){3}, .data = kRows};
  OK(rvk_run(session, &(rvk_call){.entry = add, .input_count = 1, .inputs = &input}, &outputs));
  OK(rvk_run(session, &(rvk_call){.entry = total}, &outputs));
  HOLDS(outputs->data, 2, -1, 4);
  OK(rvk_session_reset(session));
  OK(rvk_run(session, &(rvk_call){.entry = total}, &outputs));
  HOLDS(outputs->data, 1, -2, 3);
  rvk_session_free(session);
}

int main(int argc, char** argv) {
  EXPECT(argc == 3);
  released = argv[1];
  cache = argv[2];
  check_devices();
  check_models();
  check_shapes_and_wrong_calls();
  check_submitting_and_timing();
  check_tensors();
  check_state();
  rvk_session_free(NULL);
  printf("%d checks passed\n", checked);
  return 0;
}
