// The functions of internal.h, except the queries.
#include "api/internal_handles.h"
#include "support/json.h"

using namespace rvk;

namespace {

rvk_bytes BytesOf(const std::string& text) { return {text.data(), text.size()}; }

}  // namespace

rvk_status rvk_internal_refuse_if_forked(void) { return Guard(RefuseIfForked); }

rvk_status rvk_internal_model_open_pieces(const rvk_bytes* pieces, size_t count, const char* name,
                                          rvk_model** model) {
  return Guard([&] {
    std::vector<std::string_view> views;
    for (size_t i = 0; i < count; ++i) views.emplace_back(pieces[i].data, pieces[i].size);
    *model = new rvk_model(Source::Memory(std::move(views), name));
  });
}

rvk_bytes rvk_internal_model_text(const rvk_model* model) { return BytesOf(model->file.text); }

rvk_bytes rvk_internal_model_code(const rvk_model* model, size_t entry, size_t kernel) {
  return BytesOf((*model->file.plans)[entry].kernels[kernel].spirv);
}

rvk_status rvk_internal_model_verify(const rvk_model* model) {
  return Guard([&] {
    for (size_t blob = 0; blob < model->file.blobs.size(); ++blob) model->file.ReadBlob(blob, [](auto) {});
  });
}

rvk_status rvk_internal_model_read(const rvk_model* model, size_t blob, void* data) {
  return Guard([&] {
    char* next = static_cast<char*>(data);
    model->file.ReadBlob(blob, [&](std::string_view part) { next += part.copy(next, part.size()); });
  });
}

rvk_status rvk_internal_session_read(const rvk_session* session, size_t blob, void* data) {
  const Resources& resources = session->session.resources;
  return GuardDevice([&] { resources.device->Read(resources.weights.at(blob), data); });
}

rvk_status rvk_internal_session_take_state(rvk_session* session, const rvk_session* other) {
  return GuardDevice([&] { session->session.resources.TakeState(other->session.resources); });
}

rvk_status rvk_internal_device_open(int64_t index, double submit_work, rvk_device** device) {
  return GuardDevice([&] {
    Options options(FindDevice(index));
    if (submit_work) options.submit_work = submit_work;
    *device = new rvk_device{std::make_shared<Device>(FindDevice(index), options)};
  });
}

rvk_status rvk_internal_device_share(const rvk_device* device, rvk_device** shared) {
  return Guard([&] { *shared = new rvk_device(*device); });
}

rvk_status rvk_internal_synchronize(rvk_device* device, uint64_t timeout_nanoseconds) {
  return GuardDevice([&]() -> rvk_status {
    return device->device->Synchronize(DeadlineIn(timeout_nanoseconds)) ? RVK_OK : RVK_NOT_READY;
  });
}

rvk_status rvk_internal_allocate(rvk_device* device, uint64_t size, rvk_buffer** buffer) {
  return GuardDevice([&] { *buffer = new rvk_buffer{device->device, device->device->Allocate(size)}; });
}

rvk_status rvk_internal_view(const rvk_buffer* buffer, uint64_t offset, uint64_t size, rvk_buffer** view) {
  return Guard([&] { *view = new rvk_buffer{buffer->device, buffer->buffer.View(offset, size)}; });
}

rvk_status rvk_internal_write(const rvk_buffer* buffer, uint64_t offset, uint64_t size, const void* data) {
  return GuardDevice([&] { buffer->device->Write(data, buffer->buffer.View(offset, size)); });
}

rvk_status rvk_internal_read(const rvk_buffer* buffer, uint64_t offset, uint64_t size, void* data) {
  return GuardDevice([&] { buffer->device->Read(buffer->buffer.View(offset, size), data); });
}

void rvk_internal_buffer_free(rvk_buffer* buffer) { delete buffer; }

rvk_status rvk_internal_build(rvk_device* device, const char* record, const char* spirv, size_t size,
                              const char* cache_folder, int32_t inspectable, rvk_pipeline** pipeline) {
  return GuardDevice([&] {
    const auto& context = device->device->context;
    const auto kernel = std::make_shared<const Kernel>(Kernel::Read(Document(record).root, {spirv, size}));
    std::string no_cache;
    *pipeline =
        new rvk_pipeline{inspectable ? std::make_shared<const Pipeline>(context, kernel, no_cache, true)
                                     : PipelineCache(context, cache_folder).Build({kernel})[0]};
  });
}

size_t rvk_internal_pipeline_bindings(const rvk_pipeline* pipeline) {
  return pipeline->pipeline->kernel->bindings.size();
}

void rvk_internal_pipeline_free(rvk_pipeline* pipeline) { delete pipeline; }

rvk_status rvk_internal_record(rvk_device* device, int32_t timed, rvk_recording** recording) {
  return GuardDevice([&] { *recording = new rvk_recording{device->device->NewRecording(timed)}; });
}

rvk_status rvk_internal_dispatch(rvk_device* device, rvk_recording* recording, const rvk_pipeline* pipeline,
                                 const rvk_buffer* const* buffers, size_t buffer_count,
                                 const rvk_number* numbers, size_t number_count) {
  return GuardDevice([&] {
    std::vector<Buffer> tensors;
    // An empty tensor of TVM's may have no buffer.
    for (size_t i = 0; i < buffer_count; ++i) {
      tensors.push_back(buffers[i] ? buffers[i]->buffer : device->device->Allocate(0));
    }
    Values values;
    for (size_t i = 0; i < number_count; ++i) {
      values.push_back({numbers[i].is_float ? Number::kFloat : Number::kInteger, numbers[i].bits});
    }
    Launch launch = pipeline->pipeline->Bind(std::move(tensors), values);
    recording ? recording->recording->Dispatch(pipeline->pipeline, std::move(launch))
              : device->device->Dispatch(pipeline->pipeline, std::move(launch));
  });
}

rvk_status rvk_internal_copy(rvk_device* device, rvk_recording* recording, const rvk_buffer* from,
                             const rvk_buffer* to) {
  return GuardDevice([&] {
    recording ? recording->recording->Copy(from->buffer, to->buffer)
              : device->device->Copy(from->buffer, to->buffer);
  });
}

rvk_status rvk_internal_recording_run(rvk_recording* recording) {
  return GuardDevice([&] { recording->recording->Run(); });
}

void rvk_internal_recording_free(rvk_recording* recording) { delete recording; }
