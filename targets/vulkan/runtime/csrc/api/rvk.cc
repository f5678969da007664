// The functions of rvk.h.
#include "api/handles.h"

using namespace rvk;

namespace {

// Refuses a second thread, which would otherwise corrupt the session.
template <typename Work>
rvk_status GuardSession(rvk_session* handle, Work work) {
  return GuardDevice([&] {
    if (Given(handle, "session").is_in_use.test_and_set(std::memory_order_acquire)) {
      Fail(RVK_ERROR_INPUT, "Another thread is using this session. Take turns, or give each thread its own.");
    }
    auto release = [](rvk_session* used) { used->is_in_use.clear(std::memory_order_release); };
    const std::unique_ptr<rvk_session, decltype(release)> in_use(handle, release);
    return work(handle->session);
  });
}

const DeviceTensor& WholeTensor(const rvk_tensor* handle, const void* data, size_t size) {
  const DeviceTensor& tensor = *Given(handle, "tensor").tensor;
  if (size != tensor.buffer.size) {
    Fail(RVK_ERROR_INPUT, "The tensor has ", tensor.buffer.size, " bytes, and not ", size,
         ". Copy all of it.");
  }
  if (size) Given(static_cast<const char*>(data), "data");
  return tensor;
}

std::vector<rvk_device_info> DescribeDevices() {
  std::vector<rvk_device_info> devices;
  for (const auto& device : ListDevices()) {
    const DeviceInfo& info = device->info;
    devices.push_back({info.name.c_str(), info.driver.c_str(), uint64_t(info.memory_bytes.value_or(0)),
                       device->report["deviceType"] == VK_PHYSICAL_DEVICE_TYPE_CPU});
  }
  return devices;
}

template <typename Item>
void GiveList(const std::vector<Item>& list, const Item** items, const char* name, size_t* count) {
  Given(count, "count");
  Given(items, name) = list.data();
  *count = list.size();
}

}  // namespace

uint32_t rvk_version(void) { return RVK_VERSION; }
const char* rvk_dtype_name(rvk_dtype dtype) { return DtypeName(dtype); }
size_t rvk_dtype_size(rvk_dtype dtype) { return DtypeSize(dtype); }

rvk_status rvk_list_devices(const rvk_device_info** devices, size_t* count) {
  return GuardDevice([&] {
    static const auto& described = *new std::vector<rvk_device_info>(DescribeDevices());
    GiveList(described, devices, "devices", count);
  });
}

rvk_status rvk_device_open(size_t index, rvk_device** device) {
  return GuardDevice([&] {
    rvk_device*& result = Given(device, "device");
    const PhysicalDevice& physical = FindDevice(index);
    result = new rvk_device{std::make_shared<Device>(physical, Options(physical))};
  });
}

int32_t rvk_device_is_lost(const rvk_device* device) { return device && device->device->context->lost; }
void rvk_device_free(rvk_device* device) { delete device; }

rvk_status rvk_tensor_create(rvk_device* device, rvk_dtype dtype, size_t rank, const int64_t* shape,
                             rvk_tensor** tensor) {
  return GuardDevice([&] {
    rvk_tensor*& result = Given(tensor, "tensor");
    DeviceTensor made{Given(device, "device").device, {}, dtype, {}};
    if (rank) made.shape.assign(&Given(shape, "shape"), shape + rank);
    if (!DtypeName(dtype)) Fail(RVK_ERROR_INPUT, dtype, " is no rvk_dtype. Pass one, such as RVK_FLOAT32.");
    if (HasNegativeSize(made.shape)) {
      Fail(RVK_ERROR_INPUT, ShapeText(made.shape), " is no shape. Give sizes of 0 or more.");
    }
    RequireRoom(made.device->info(), ByteSize(dtype, made.shape));
    made.buffer = made.device->Allocate(ByteSize(dtype, made.shape));
    result = new rvk_tensor{std::make_shared<const DeviceTensor>(std::move(made))};
  });
}

rvk_status rvk_tensor_write(rvk_tensor* tensor, const void* data, size_t size) {
  return GuardDevice([&] {
    const DeviceTensor& whole = WholeTensor(tensor, data, size);
    whole.device->Write(data, whole.buffer);
  });
}

rvk_status rvk_tensor_read(const rvk_tensor* tensor, void* data, size_t size) {
  return GuardDevice([&] {
    const DeviceTensor& whole = WholeTensor(tensor, data, size);
    whole.device->Read(whole.buffer, data);
  });
}

void rvk_tensor_free(rvk_tensor* tensor) { delete tensor; }

rvk_status rvk_model_open(const char* path, rvk_model** model) {
  return Guard([&] {
    rvk_model*& result = Given(model, "model");
    result = new rvk_model(Source::File(&Given(path, "path")));
  });
}

rvk_status rvk_model_open_memory(const void* data, size_t size, rvk_model** model) {
  return Guard([&] {
    rvk_model*& result = Given(model, "model");
    const std::string_view bytes(&Given(static_cast<const char*>(data), "data"), size);
    result = new rvk_model(Source::Memory({bytes}, "The data in memory"));
  });
}

rvk_status rvk_model_entries(const rvk_model* model, const rvk_entry** entries, size_t* count) {
  return Guard([&] { GiveList(Given(model, "model").entries, entries, "entries", count); });
}

rvk_status rvk_model_find_entry(const rvk_model* model, const char* name, size_t* entry) {
  return Guard([&] {
    const Plans& plans = *Given(model, "model").file.plans;
    for (size_t i = 0; i < plans.size(); ++i) {
      if (plans[i].name == &Given(name, "name")) return void(Given(entry, "entry") = i);
    }
    Fail(RVK_ERROR_INPUT, "The model has no entry point named '", name,
         "'. Choose one of: ", Join(plans, ", ", [](const Plan& plan) { return plan.name; }), ".");
  });
}

rvk_status rvk_model_read_attachment(const rvk_model* model, const char* name, void* data, size_t* size) {
  return Guard([&] {
    const ModelFile& file = Given(model, "model").file;
    size_t& room = Given(size, "size");
    const auto found = file.attachments.find(&Given(name, "name"));
    if (found == file.attachments.end()) {
      Fail(RVK_ERROR_INPUT, "The model has no attachment named '", name, "'. Check the name and the file.");
    }
    const uint64_t needed = file.blobs[found->second].size;
    if (data && room < needed) {
      Fail(RVK_ERROR_INPUT, "The attachment '", name, "' has ", needed, " bytes. Give it that much room.");
    }
    if (char* next = static_cast<char*>(data)) {
      file.ReadBlob(found->second, [&](std::string_view part) { next += part.copy(next, part.size()); });
    }
    room = needed;
  });
}

void rvk_model_free(rvk_model* model) { delete model; }

rvk_status rvk_session_create(const rvk_model* model, rvk_device* device, const char* cache_folder,
                              rvk_session** session) {
  return GuardDevice([&] {
    rvk_session*& result = Given(session, "session");
    result = new rvk_session{{Given(model, "model").file, Given(device, "device").device, cache_folder}};
  });
}

void rvk_session_free(rvk_session* session) { delete session; }

rvk_status rvk_run(rvk_session* session, const rvk_call* call, const rvk_array** outputs) {
  return GuardSession(session, [&](Session& used) {
    const rvk_array*& result = Given(outputs, "outputs");
    // A queued call would otherwise be given the outputs of the one before it.
    used.RefuseIfRunning();
    used.Submit(Given(call, "call"));
    used.Wait(std::nullopt);
    result = used.outputs();
  });
}

rvk_status rvk_submit(rvk_session* session, const rvk_call* call) {
  return GuardSession(session, [&](Session& used) { used.Submit(Given(call, "call")); });
}

rvk_status rvk_wait(rvk_session* session, uint64_t timeout_nanoseconds, const rvk_array** outputs) {
  return GuardSession(session, [&](Session& used) -> rvk_status {
    const rvk_array*& result = Given(outputs, "outputs");
    if (!used.Wait(DeadlineIn(timeout_nanoseconds))) return RVK_NOT_READY;
    result = used.outputs();
    return RVK_OK;
  });
}

rvk_status rvk_prepare(rvk_session* session, const rvk_call* call) {
  return GuardSession(session, [&](Session& used) { used.Prepare(Given(call, "call")); });
}

rvk_status rvk_session_reset(rvk_session* session) {
  return GuardSession(session, [](Session& used) { used.Reset(); });
}

rvk_status rvk_session_times(rvk_session* session, const rvk_kernel_time** times, size_t* count) {
  return GuardSession(session, [&](Session& used) { GiveList(used.Times(), times, "times", count); });
}
