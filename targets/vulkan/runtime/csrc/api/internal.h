/* What librvk offers our own Python package and TVM bridge beyond rvk.h: single kernels, recordings, and
 * answers for tools. It is not installed, may change in any release, and does not check for NULL. */
#ifndef RVK_INTERNAL_H_
#define RVK_INTERNAL_H_

#include <rvk.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rvk_buffer rvk_buffer;
typedef struct rvk_pipeline rvk_pipeline;
typedef struct rvk_recording rvk_recording;

typedef struct {
  const char* data;
  size_t size;
} rvk_bytes;

/* An int64, or the bits of a double. */
typedef struct {
  int32_t is_float;
  int64_t bits;
} rvk_number;

/* Answers a question of queries.cc about `subject`. Both texts are JSON, and the caller frees the answer. */
RVK_API rvk_status rvk_internal_query(const char* question, const void* subject, const char* arguments,
                                      char** answer);
RVK_API void rvk_internal_answer_free(char* answer);
RVK_API rvk_status rvk_internal_refuse_if_forked(void);

/* Like rvk_model_open_memory, for a file that lies in pieces. */
RVK_API rvk_status rvk_internal_model_open_pieces(const rvk_bytes* pieces, size_t count, const char* name,
                                                  rvk_model** model);
RVK_API rvk_bytes rvk_internal_model_text(const rvk_model* model);
RVK_API rvk_bytes rvk_internal_model_code(const rvk_model* model, size_t entry, size_t kernel);
/* Checks every blob now, and not only when it is read. */
RVK_API rvk_status rvk_internal_model_verify(const rvk_model* model);
/* These copy a weight, from the file or from the device. */
RVK_API rvk_status rvk_internal_model_read(const rvk_model* model, size_t blob, void* data);
RVK_API rvk_status rvk_internal_session_read(const rvk_session* session, size_t blob, void* data);
/* Copies the state of another session on the same device. */
RVK_API rvk_status rvk_internal_session_take_state(rvk_session* session, const rvk_session* other);

/* A `submit_work` of 0 takes the device's usual budget. */
RVK_API rvk_status rvk_internal_device_open(int64_t index, double submit_work, rvk_device** device);
/* Another handle on the same device. */
RVK_API rvk_status rvk_internal_device_share(const rvk_device* device, rvk_device** shared);
RVK_API rvk_status rvk_internal_synchronize(rvk_device* device, uint64_t timeout_nanoseconds);

RVK_API rvk_status rvk_internal_allocate(rvk_device* device, uint64_t size, rvk_buffer** buffer);
RVK_API rvk_status rvk_internal_view(const rvk_buffer* buffer, uint64_t offset, uint64_t size,
                                     rvk_buffer** view);
RVK_API rvk_status rvk_internal_write(const rvk_buffer* buffer, uint64_t offset, uint64_t size,
                                      const void* data);
RVK_API rvk_status rvk_internal_read(const rvk_buffer* buffer, uint64_t offset, uint64_t size, void* data);
RVK_API void rvk_internal_buffer_free(rvk_buffer* buffer);

/* `kernel` is the JSON of a kernel's record. An inspectable pipeline is not cached. */
RVK_API rvk_status rvk_internal_build(rvk_device* device, const char* kernel, const char* spirv, size_t size,
                                      const char* cache_folder, int32_t inspectable, rvk_pipeline** pipeline);
RVK_API size_t rvk_internal_pipeline_bindings(const rvk_pipeline* pipeline);
RVK_API void rvk_internal_pipeline_free(rvk_pipeline* pipeline);

/* Commands go into a recording, or with a null one into the stream of `device`, which runs them once. */
RVK_API rvk_status rvk_internal_record(rvk_device* device, int32_t timed, rvk_recording** recording);
RVK_API rvk_status rvk_internal_dispatch(rvk_device* device, rvk_recording* recording,
                                         const rvk_pipeline* pipeline, const rvk_buffer* const* buffers,
                                         size_t buffer_count, const rvk_number* numbers, size_t number_count);
RVK_API rvk_status rvk_internal_copy(rvk_device* device, rvk_recording* recording, const rvk_buffer* from,
                                     const rvk_buffer* to);
RVK_API rvk_status rvk_internal_recording_run(rvk_recording* recording);
RVK_API void rvk_internal_recording_free(rvk_recording* recording);

#ifdef __cplusplus
}
#endif

#endif /* RVK_INTERNAL_H_ */
