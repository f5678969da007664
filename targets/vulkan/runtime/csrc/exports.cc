// The functions that Python calls. tvm-ffi releases the GIL around each.
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/reflection/registry.h>

#include "box.h"

namespace relax_vulkan {
namespace {

using ffi::AnyView;
using ffi::Array;
using ffi::String;
using Record = ffi::Map<String, ffi::Any>;

template <typename To, typename From>
To Convert(const From& items) {
  To converted;
  for (const auto& item : items) converted.push_back(item);
  return converted;
}

Interface ReadInterface(const Record& kernel) {
  Interface signature;
  signature.name = kernel["name"].cast<std::string>();
  for (const Record& binding : kernel["bindings"].cast<Array<Record>>()) {
    signature.bindings.push_back(
        {binding["writes"].cast<bool>(), binding["address_offset"].try_cast<int64_t>(),
         binding["element_bytes"].cast<uint64_t>()});
  }
  for (const Record& scalar : kernel["scalars"].cast<Array<Record>>()) {
    signature.scalars.push_back({scalar["name"].cast<std::string>(), scalar["dtype"].cast<DLDataType>(),
                                 scalar["offset"].cast<int64_t>()});
  }
  signature.launch_params = Convert<std::vector<std::string>>(kernel["launch_params"].cast<Array<String>>());
  auto size = kernel["workgroup_size"].cast<Array<int64_t>>();
  signature.workgroup_size = {size[0], size[1], size[2]};
  signature.subgroup_size = kernel["subgroup_size"].try_cast<int64_t>();
  signature.argument_bytes = kernel["argument_bytes"].cast<int64_t>();
  signature.arguments_in_buffer = kernel["arguments_in_buffer"].cast<bool>();
  signature.takes_grid_origin = kernel["takes_grid_origin"].cast<bool>();
  signature.loop_iterations = kernel["loop_iterations"];
  signature.work = kernel["work"];
  return signature;
}

Array<ffi::Any> ListDevices(Array<String> loaders, bool validate) {
  Array<ffi::Any> devices;
  for (const auto* physical : CreateInstance(Convert<std::vector<std::string>>(loaders), validate)) {
    devices.push_back(Array<ffi::Any>{Wrap(physical), physical->Describe()});
  }
  return devices;
}

ffi::ObjectRef OpenDevice(AnyView physical, bool unified, bool poison, int64_t loop_budget,
                          double submit_work, Array<int64_t> device_types, Array<int64_t> host_types) {
  using Types = std::vector<uint32_t>;
  Options options{
      unified, poison, loop_budget, submit_work, Convert<Types>(device_types), Convert<Types>(host_types)};
  return Wrap(std::make_shared<Device>(*Unwrap<const PhysicalDevice*>(physical), options));
}

PipelinePtr Build(AnyView device, const Record& kernel, std::string& cache, bool inspectable) {
  return std::make_shared<const Pipeline>(Unwrap<DevicePtr>(device)->context,
                                          kernel["spirv"].cast<ffi::Bytes>(), ReadInterface(kernel), cache,
                                          inspectable);
}

// Returns the pipeline and the driver's new cache.
Array<ffi::Any> BuildPipeline(AnyView device, Record kernel, ffi::Bytes old_cache) {
  std::string cache = old_cache;
  PipelinePtr pipeline = Build(device, kernel, cache, false);
  return {Wrap(pipeline), ffi::Bytes(cache)};
}

Record InspectKernel(AnyView device, Record kernel) {
  std::string cache;
  return Build(device, kernel, cache, true)->Inspect();
}

// Arguments: the recording, the pipeline, the list of tensors, then the scalars and extents.
void RecordDispatch(ffi::PackedArgs args, ffi::Any*) {
  const auto& pipeline = Unwrap<PipelinePtr>(args[1]);
  std::vector<Buffer> tensors;
  for (const ffi::Any& tensor : args[2].cast<Array<ffi::Any>>()) tensors.push_back(Unwrap<Buffer>(tensor));
  Unwrap<RecordingPtr>(args[0])->Dispatch(pipeline, pipeline->Bind(std::move(tensors), args.Slice(3)));
}

Device& AsDevice(AnyView box) { return *Unwrap<DevicePtr>(box); }
Recording& AsRecording(AnyView box) { return *Unwrap<RecordingPtr>(box); }
const Buffer& AsBuffer(AnyView box) { return Unwrap<Buffer>(box); }

}  // namespace

TVM_FFI_STATIC_INIT_BLOCK() {
  ffi::reflection::ObjectDef<Box>();
  ffi::reflection::GlobalDef()
      .def("relax_vulkan.list_devices", ListDevices)
      .def("relax_vulkan.take_validation_messages",
           [] { return Convert<Array<String>>(TakeValidationMessages()); })
      .def("relax_vulkan.refuse_if_forked", RefuseIfForked)
      .def("relax_vulkan.open_device", OpenDevice)
      .def("relax_vulkan.is_lost", [](AnyView device) { return AsDevice(device).context->lost.load(); })
      .def("relax_vulkan.reserved_bytes",
           [](AnyView device) -> int64_t { return AsDevice(device).Reserved(); })
      .def("relax_vulkan.allocate",
           [](AnyView device, int64_t size, bool staging) {
             return Wrap(staging ? AsDevice(device).AllocateStaging(size) : AsDevice(device).Allocate(size));
           })
      .def("relax_vulkan.view", [](AnyView buffer, int64_t offset,
                                   int64_t size) { return Wrap(AsBuffer(buffer).View(offset, size)); })
      .def("relax_vulkan.reads_in_place",
           [](AnyView device, AnyView buffer) { return AsDevice(device).ReadsInPlace(AsBuffer(buffer)); })
      .def("relax_vulkan.write",
           [](AnyView device, intptr_t from, AnyView to) {
             AsDevice(device).Write(reinterpret_cast<const void*>(from), AsBuffer(to));
           })
      .def("relax_vulkan.read",
           [](AnyView device, AnyView from, intptr_t to) {
             AsDevice(device).Read(AsBuffer(from), reinterpret_cast<void*>(to));
           })
      .def("relax_vulkan.build_pipeline", BuildPipeline)
      .def("relax_vulkan.inspect_kernel", InspectKernel)
      .def("relax_vulkan.new_recording",
           [](AnyView device, bool timed) { return Wrap(AsDevice(device).NewRecording(timed)); })
      .def_packed("relax_vulkan.record_dispatch", RecordDispatch)
      .def("relax_vulkan.record_copy",
           [](AnyView recording, AnyView from, AnyView to) {
             AsRecording(recording).Copy(AsBuffer(from), AsBuffer(to));
           })
      .def("relax_vulkan.record_poison",
           [](AnyView recording, AnyView buffer) { AsRecording(recording).Poison(AsBuffer(buffer)); })
      .def("relax_vulkan.run", [](AnyView recording) { AsRecording(recording).Run(); })
      .def("relax_vulkan.wait", [](AnyView recording) { AsRecording(recording).Wait(); })
      .def("relax_vulkan.times",
           [](AnyView recording) { return Convert<Array<double>>(AsRecording(recording).Times()); })
      .def("relax_vulkan.barriers",
           [](AnyView recording) -> int64_t { return AsRecording(recording).barriers(); })
      .def("relax_vulkan.submits",
           [](AnyView recording) -> int64_t { return AsRecording(recording).submits(); });
}

}  // namespace relax_vulkan
