// Presents librvk to TVM, as the device API "vulkan" and the module kind "vulkan".
// Choosing devices and reading kernels is left to the functions of plugin.py.
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/reflection/registry.h>
#include <tvm/runtime/device_api.h>

#include <cstring>
#include <map>
#include <mutex>

#include "api/internal.h"

namespace {

namespace ffi = tvm::ffi;

using DevicePtr = std::shared_ptr<rvk_device>;
using BufferPtr = std::unique_ptr<rvk_buffer, decltype(&rvk_internal_buffer_free)>;
using PipelinePtr = std::shared_ptr<rvk_pipeline>;

// plugin.py gives each status the Python class that it stands for.
rvk_status Check(rvk_status status) {
  if (status == RVK_OK || status == RVK_NOT_READY) return status;
  throw ffi::Error("relax_vulkan.status" + std::to_string(status), rvk_error_message(), "");
}

// Waits in slices, so that the user can interrupt.
void Synchronize(rvk_device* device) {
  constexpr uint64_t kSliceNanoseconds = 50'000'000;
  while (Check(rvk_internal_synchronize(device, kSliceNanoseconds)) == RVK_NOT_READY) {
    if (TVMFFIEnvCheckSignals() != 0) throw ffi::EnvErrorAlreadySet();
  }
}

template <typename Pointee>
Pointee* AsPointer(const ffi::Any& address) {
  return reinterpret_cast<Pointee*>(address.cast<intptr_t>());
}

template <typename... Arguments>
ffi::Any CallPlugin(const std::string& name, Arguments&&... arguments) {
  return ffi::Function::GetGlobalRequired("relax_vulkan.plugin." +
                                          name)(std::forward<Arguments>(arguments)...);
}

// What a TVM tensor's data pointer points at.
struct Handle {
  BufferPtr View(size_t offset, size_t size) const {
    rvk_buffer* view;
    Check(rvk_internal_view(buffer.get(), offset, size, &view));
    return {view, rvk_internal_buffer_free};
  }

  void Write(size_t offset, size_t size, const void* data) const {
    Synchronize(device.get());
    Check(rvk_internal_write(buffer.get(), offset, size, data));
  }

  void Read(size_t offset, size_t size, void* data) const {
    Synchronize(device.get());
    Check(rvk_internal_read(buffer.get(), offset, size, data));
  }

  DevicePtr device;
  BufferPtr buffer;
};

class VulkanDeviceApi final : public tvm::runtime::DeviceAPI {
 public:
  // Never destroyed, because tensors may be freed late in the process's exit.
  static VulkanDeviceApi& Global() {
    static auto* api = new VulkanDeviceApi;
    return *api;
  }

  DevicePtr Open(int index) {
    Check(rvk_internal_refuse_if_forked());
    {
      std::lock_guard lock(mutex_);
      if (DevicePtr device = devices_[index]; device && !rvk_device_is_lost(device.get())) return device;
    }
    DevicePtr device(AsPointer<rvk_device>(CallPlugin("open_device", index)), rvk_device_free);
    std::lock_guard lock(mutex_);
    // Another thread may have been quicker, and tensors tell their devices apart by these handles.
    DevicePtr& known = devices_[index];
    if (!known || rvk_device_is_lost(known.get())) known = device;
    return known;
  }

  void SetDevice(DLDevice device) final { current_index = device.device_id; }

  void GetAttr(DLDevice device, tvm::runtime::DeviceAttrKind kind, ffi::Any* result) final {
    *result = CallPlugin("attribute", device.device_id, static_cast<int>(kind));
  }

  void GetTargetProperty(DLDevice device, const std::string& name, ffi::Any* result) final {
    *result = CallPlugin("target_property", device.device_id, name);
  }

  void* AllocDataSpace(DLDevice where, size_t size, size_t, DLDataType) final {
    DevicePtr device = Open(where.device_id);
    rvk_buffer* buffer;
    Check(rvk_internal_allocate(device.get(), size, &buffer));
    return new Handle{device, {buffer, rvk_internal_buffer_free}};
  }

  void FreeDataSpace(DLDevice, void* handle) final { delete static_cast<Handle*>(handle); }

  void StreamSync(DLDevice device, TVMStreamHandle) final { Synchronize(Open(device.device_id).get()); }

  static inline thread_local int current_index = 0;

 protected:
  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset, size_t size,
                      DLDevice from_device, DLDevice to_device, DLDataType, TVMStreamHandle) final {
    const auto* source = static_cast<const Handle*>(from);
    const auto* destination = static_cast<const Handle*>(to);
    if (from_device.device_type != kDLVulkan) {
      return destination->Write(to_offset, size, static_cast<const char*>(from) + from_offset);
    }
    if (to_device.device_type != kDLVulkan) {
      return source->Read(from_offset, size, static_cast<char*>(to) + to_offset);
    }
    if (source->device == destination->device && from != to) {
      Check(rvk_internal_copy(source->device.get(), nullptr, source->View(from_offset, size).get(),
                              destination->View(to_offset, size).get()));
      return;
    }
    std::vector<char> host(size);
    source->Read(from_offset, size, host.data());
    destination->Write(to_offset, size, host.data());
  }

 private:
  std::mutex mutex_;
  std::map<int, DevicePtr> devices_;
};

// One kernel, as TVM's host code calls it: handles, then scalars, then launch extents.
class KernelFunction {
 public:
  explicit KernelFunction(ffi::Function build) : build_(std::move(build)) {}

  void Call(ffi::PackedArgs args) {
    const int index = VulkanDeviceApi::current_index;
    DevicePtr device = VulkanDeviceApi::Global().Open(index);
    PipelinePtr pipeline = PipelineFor(index, device);
    const int count = std::min<int>(rvk_internal_pipeline_bindings(pipeline.get()), args.size());
    std::vector<const rvk_buffer*> buffers;
    for (int i = 0; i < count; ++i) {
      auto* handle = static_cast<Handle*>(args[i].cast<void*>());
      buffers.push_back(handle ? handle->buffer.get() : nullptr);
    }
    std::vector<rvk_number> numbers;
    for (int i = count; i < args.size(); ++i) numbers.push_back(AsNumber(args[i]));
    Check(rvk_internal_dispatch(device.get(), nullptr, pipeline.get(), buffers.data(), buffers.size(),
                                numbers.data(), numbers.size()));
  }

 private:
  static rvk_number AsNumber(ffi::AnyView value) {
    if (value.type_index() != ffi::TypeIndex::kTVMFFIFloat) return {false, value.cast<int64_t>()};
    const double real = value.cast<double>();
    rvk_number number{true, 0};
    std::memcpy(&number.bits, &real, sizeof(real));
    return number;
  }

  PipelinePtr PipelineFor(int index, const DevicePtr& device) {
    std::lock_guard lock(mutex_);
    auto& [built_on, pipeline] = pipelines_[index];
    if (built_on != device) {
      pipeline.reset(AsPointer<rvk_pipeline>(build_(index)), rvk_internal_pipeline_free);
      built_on = device;
    }
    return pipeline;
  }

  ffi::Function build_;
  std::mutex mutex_;
  std::map<int, std::pair<DevicePtr, PipelinePtr>> pipelines_;
};

class VulkanModule final : public ffi::ModuleObj {
 public:
  explicit VulkanModule(ffi::Bytes payload) : payload_(std::move(payload)) {
    for (auto [name, build] :
         CallPlugin("read_module", payload_).cast<ffi::Map<ffi::String, ffi::Function>>()) {
      auto kernel = std::make_shared<KernelFunction>(build);
      functions_.Set(
          name, ffi::Function::FromPacked([kernel](ffi::PackedArgs args, ffi::Any*) { kernel->Call(args); }));
    }
  }

  const char* kind() const final { return "vulkan"; }
  int GetPropertyMask() const final { return ffi::Module::kBinarySerializable | ffi::Module::kRunnable; }
  ffi::Bytes SaveToBytes() const final { return payload_; }
  ffi::String InspectSource(const ffi::String&) const final {
    return CallPlugin("disassemble_module", payload_).cast<ffi::String>();
  }
  ffi::Optional<ffi::Function> GetFunction(const ffi::String& name) final { return functions_.Get(name); }

 private:
  ffi::Bytes payload_;
  ffi::Map<ffi::String, ffi::Function> functions_;
};

}  // namespace

// plugin.py gives these the names under which TVM looks for them.
TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::reflection::GlobalDef()
      .def("relax_vulkan.device_api",
           []() -> void* { return static_cast<tvm::runtime::DeviceAPI*>(&VulkanDeviceApi::Global()); })
      .def("relax_vulkan.new_module", [](ffi::Bytes payload) {
        return ffi::Module(ffi::make_object<VulkanModule>(std::move(payload)));
      });
}
