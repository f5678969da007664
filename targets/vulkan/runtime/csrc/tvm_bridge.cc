// Presents the runtime to TVM, as the device API "vulkan" and the module kind "vulkan".
// Choosing devices, and reading and checking kernels, is left to the functions of plugin.py.
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/reflection/registry.h>
#include <tvm/runtime/device_api.h>

#include "box.h"

namespace relax_vulkan {
namespace {

template <typename... Arguments>
ffi::Any CallPlugin(const std::string& name, Arguments&&... arguments) {
  return ffi::Function::GetGlobalRequired("relax_vulkan.plugin." +
                                          name)(std::forward<Arguments>(arguments)...);
}

// What a TVM tensor's data pointer points at.
struct Handle {
  DevicePtr device;
  Buffer buffer;
};

class VulkanDeviceApi final : public tvm::runtime::DeviceAPI {
 public:
  // Never destroyed, because tensors may be freed late in the process's exit.
  static VulkanDeviceApi& Global() {
    static auto* api = new VulkanDeviceApi;
    return *api;
  }

  DevicePtr Open(int index) {
    RefuseIfForked();
    {
      std::lock_guard lock(mutex_);
      if (DevicePtr device = devices_[index]; device && !device->context->lost) return device;
    }
    DevicePtr device = Unwrap<DevicePtr>(CallPlugin("open_device", index));
    std::lock_guard lock(mutex_);
    return devices_[index] = device;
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
    return new Handle{device, device->Allocate(size)};
  }

  void FreeDataSpace(DLDevice, void* handle) final { delete static_cast<Handle*>(handle); }

  void StreamSync(DLDevice device, TVMStreamHandle) final { Open(device.device_id)->Synchronize(); }

  static inline thread_local int current_index = 0;

 protected:
  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset, size_t size,
                      DLDevice from_device, DLDevice to_device, DLDataType, TVMStreamHandle) final {
    RefuseIfForked();
    const auto* source = static_cast<const Handle*>(from);
    const auto* destination = static_cast<const Handle*>(to);
    if (from_device.device_type != kDLVulkan) {
      return destination->device->Write(static_cast<const char*>(from) + from_offset,
                                        destination->buffer.View(to_offset, size));
    }
    Buffer read = source->buffer.View(from_offset, size);
    if (to_device.device_type != kDLVulkan)
      return source->device->Read(read, static_cast<char*>(to) + to_offset);

    Buffer written = destination->buffer.View(to_offset, size);
    if (source->device == destination->device && from != to) return source->device->Copy(read, written);
    std::vector<char> host(size);
    source->device->Read(read, host.data());
    destination->device->Write(host.data(), written);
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
    PipelinePtr pipeline = PipelineFor(index, *device);
    const int count = std::min<int>(pipeline->signature.bindings.size(), args.size());
    std::vector<Buffer> tensors;
    for (int i = 0; i < count; ++i) {
      // An empty tensor may have no handle.
      auto* handle = static_cast<Handle*>(args[i].cast<void*>());
      tensors.push_back(handle ? handle->buffer : device->Allocate(0));
    }
    device->Dispatch(pipeline, pipeline->Bind(std::move(tensors), args.Slice(count)));
  }

 private:
  PipelinePtr PipelineFor(int index, const Device& device) {
    std::lock_guard lock(mutex_);
    PipelinePtr& pipeline = pipelines_[index];
    if (!pipeline || pipeline->context != device.context) pipeline = Unwrap<PipelinePtr>(build_(index));
    return pipeline;
  }

  ffi::Function build_;
  std::mutex mutex_;
  std::map<int, PipelinePtr> pipelines_;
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

}  // namespace relax_vulkan
