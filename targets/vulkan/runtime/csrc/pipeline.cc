#include "pipeline.h"

#include <cstring>
#include <limits>

namespace relax_vulkan {
namespace {

constexpr int64_t kGridOriginBytes = 12;

uint32_t PushConstantBytes(const Interface& signature) {
  int64_t origin = signature.takes_grid_origin ? kGridOriginBytes : 0;
  return RoundUp(std::max(origin, signature.arguments_in_buffer ? 0 : signature.argument_bytes), 4);
}

template <typename Value>
void Store(Launch& launch, int64_t offset, Value value) {
  if (offset < 0 || offset + sizeof(Value) > launch.arguments.size()) {
    Fail(kInputError, "A kernel's argument lies outside its argument block. Compile the model again.");
  }
  std::memcpy(launch.arguments.data() + offset, &value, sizeof(Value));
}

template <typename Integer>
bool Fits(int64_t value) {
  return value >= std::numeric_limits<Integer>::min() && value <= std::numeric_limits<Integer>::max();
}

int64_t Count(ffi::Any count, ffi::PackedArgs scalars) {
  if (auto function = count.as<ffi::Function>()) function->CallPacked(scalars, &(count = nullptr));
  return std::max<int64_t>(count.cast<int64_t>(), 0);
}

}  // namespace

Pipeline::Pipeline(std::shared_ptr<Context> owner, const ffi::Bytes& spirv, Interface description,
                   std::string& cache, bool inspectable)
    : context(std::move(owner)),
      signature(std::move(description)),
      push_constant_bytes(PushConstantBytes(signature)) {
  const std::string action = "build the kernel " + signature.name;
  std::vector<VkDescriptorSetLayoutBinding> slots;
  for (uint32_t slot = 0; slot < signature.bindings.size() + signature.arguments_in_buffer; ++slot) {
    slots.push_back({slot, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT});
  }
  VkDescriptorSetLayoutCreateInfo set_info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO};
  set_info.bindingCount = slots.size();
  set_info.pBindings = slots.data();
  set_layout = {*context, vk.CreateDescriptorSetLayout, vk.DestroyDescriptorSetLayout, set_info, action};

  VkDescriptorSetLayout set = set_layout;
  VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, push_constant_bytes};
  VkPipelineLayoutCreateInfo layout_info{VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO};
  layout_info.setLayoutCount = 1;
  layout_info.pSetLayouts = &set;
  layout_info.pushConstantRangeCount = push_constant_bytes ? 1 : 0;
  layout_info.pPushConstantRanges = &range;
  layout = {*context, vk.CreatePipelineLayout, vk.DestroyPipelineLayout, layout_info, action};

  std::vector<uint32_t> words(spirv.size() / 4);
  std::memcpy(words.data(), spirv.data(), words.size() * 4);
  VkShaderModuleCreateInfo shader_info{VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO};
  shader_info.codeSize = words.size() * 4;
  shader_info.pCode = words.data();
  Owned<VkShaderModule> shader(*context, vk.CreateShaderModule, vk.DestroyShaderModule, shader_info, action);

  VkComputePipelineCreateInfo info{VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO};
  info.stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                nullptr,
                0,
                VK_SHADER_STAGE_COMPUTE_BIT,
                shader,
                "main"};
  info.layout = layout;
  info.flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT;
  const PhysicalDevice& physical = context->physical;
  // A kernel whose workgroup is one subgroup may number its threads by their place in it.
  const uint32_t subgroup = physical.subgroups.subgroupSize;
  const bool one_subgroup = signature.workgroup_size == std::array<int64_t, 3>{subgroup, 1, 1};
  if (physical.subgroup_control.computeFullSubgroups && (one_subgroup || signature.subgroup_size)) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  // Where no size can be required, full subgroups have the size that the device reports.
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo required{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      static_cast<uint32_t>(signature.subgroup_size.value_or(subgroup))};
  if (signature.subgroup_size && physical.subgroup_control.subgroupSizeControl &&
      (physical.subgroup_sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT)) {
    info.stage.pNext = &required;
  }
  if (inspectable && physical.executables.pipelineExecutableInfo) {
    info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR |
                  VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
  }

  VkPipelineCacheCreateInfo cache_info{VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, nullptr, 0, cache.size(),
                                       cache.data()};
  Owned<VkPipelineCache> driver_cache(*context, vk.CreatePipelineCache, vk.DestroyPipelineCache, cache_info,
                                      action);
  auto create = [&](VkDevice device, auto* one, auto callbacks, VkPipeline* pipeline) {
    return vk.CreateComputePipelines(device, driver_cache, 1, one, callbacks, pipeline);
  };
  handle = {*context, create, vk.DestroyPipeline, info, action};
  size_t size = 0;
  context->Check(vk.GetPipelineCacheData(context->handle, driver_cache, &size, nullptr), action);
  cache.resize(size);
  context->Check(vk.GetPipelineCacheData(context->handle, driver_cache, &size, cache.data()), action);
  cache.resize(size > sizeof(VkPipelineCacheHeaderVersionOne) ? size : 0);
}

ffi::Map<ffi::String, ffi::Any> Pipeline::Inspect() const {
  ffi::Map<ffi::String, ffi::Any> report;
  if (!context->physical.executables.pipelineExecutableInfo) return report;
  VkPipelineExecutableInfoKHR info{VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, nullptr, handle, 0};
  auto statistics = [&](uint32_t* count, auto items) {
    context->Check(vk.GetPipelineExecutableStatisticsKHR(context->handle, &info, count, items),
                   "inspect a kernel");
  };
  for (const auto& entry : Enumerate(statistics, VkPipelineExecutableStatisticKHR{
                                                     VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR})) {
    switch (entry.format) {
      case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_BOOL32_KHR:
        report.Set(entry.name, entry.value.b32 != 0);
        break;
      case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR:
        report.Set(entry.name, entry.value.f64);
        break;
      default:
        report.Set(entry.name, entry.value.i64);
    }
  }

  auto list = [&](uint32_t* count, auto items) {
    context->Check(vk.GetPipelineExecutableInternalRepresentationsKHR(context->handle, &info, count, items),
                   "inspect a kernel");
  };
  auto listings = Enumerate(list, VkPipelineExecutableInternalRepresentationKHR{
                                      VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR});
  uint32_t count = listings.size();
  std::vector<std::string> texts(count);
  for (uint32_t i = 0; i < count; ++i) {
    texts[i].resize(listings[i].dataSize);
    listings[i].pData = texts[i].data();
  }
  if (count) list(&count, listings.data());
  for (uint32_t i = 0; i < count; ++i) {
    if (listings[i].isText) report.Set(listings[i].name, ffi::String(texts[i].c_str()));
  }
  return report;
}

Launch Pipeline::Bind(std::vector<Buffer> tensors, ffi::PackedArgs values) const {
  const size_t scalars = signature.scalars.size(), extents = signature.launch_params.size();
  if (tensors.size() != signature.bindings.size() ||
      static_cast<size_t>(values.size()) != scalars + extents) {
    Fail(kInputError, "The kernel ", signature.name, " takes ", signature.bindings.size(), " tensors, ",
         scalars, " scalars and ", extents, " extents, but got ", tensors.size(), " tensors and ",
         values.size(), " numbers.");
  }
  Launch launch;
  launch.tensors = std::move(tensors);
  for (size_t i = 0; i < extents; ++i) {
    SetExtent(signature.launch_params[i], values[scalars + i].cast<int64_t>(), launch);
  }
  if (launch.Empty()) return launch;

  launch.arguments.resize(std::max<int64_t>(signature.argument_bytes, push_constant_bytes));
  for (size_t i = 0; i < launch.tensors.size(); ++i) PackTensor(i, launch);
  for (size_t i = 0; i < scalars; ++i) PackScalar(signature.scalars[i], values[i], launch);
  auto [x, y, z] = signature.workgroup_size;
  CheckLoopBudget(values.Slice(0, scalars));
  launch.workgroup_work = (1.0 + Count(signature.work, values.Slice(0, scalars))) * x * y * z;
  return launch;
}

void Pipeline::SetExtent(const std::string& tag, int64_t extent, Launch& launch) const {
  const std::string prefix = "blockIdx.";
  if (tag.size() != prefix.size() + 1 || tag.compare(0, prefix.size(), prefix) != 0) return;
  int64_t limit = signature.takes_grid_origin ? std::numeric_limits<int32_t>::max() : kGuaranteedGrid;
  if (extent > limit) {
    Fail(kUnsupportedError, "The kernel ", signature.name, " needs ", extent, " workgroups along ", tag,
         ", but can launch at most ", limit, ". Use smaller inputs.");
  }
  launch.grid.at(tag.back() - 'x') = std::max<int64_t>(extent, 0);
}

void Pipeline::PackTensor(size_t index, Launch& launch) const {
  const Buffer& tensor = launch.tensors[index];
  if (tensor.block->device != context->handle) {
    Fail(kInputError, "The kernel ", signature.name,
         " got a tensor of another device, or of one that was lost. Copy the tensor to this device.");
  }
  uint64_t limit = context->physical.properties.properties.limits.maxStorageBufferRange;
  if (tensor.BoundSize() > limit) {
    Fail(kUnsupportedError, "The kernel ", signature.name, " needs a tensor of ", tensor.size,
         " bytes, but the device binds at most ", limit, ". Use smaller inputs or another device.");
  }
  const uint64_t elements = tensor.size / signature.bindings[index].element_bytes;
  if (elements > std::numeric_limits<int32_t>::max()) {
    Fail(kUnsupportedError, "The kernel ", signature.name, " needs a tensor of ", elements,
         " elements, but its indices are signed 32-bit integers. Use smaller inputs.");
  }
  if (auto offset = signature.bindings[index].address_offset) {
    Store<uint64_t>(launch, *offset, tensor.block->address + tensor.offset);
  }
}

void Pipeline::PackScalar(const Interface::Scalar& scalar, ffi::AnyView value, Launch& launch) const {
  if (scalar.dtype.code == kDLFloat) {
    double real = value.cast<double>();
    return scalar.dtype.bits == 64 ? Store(launch, scalar.offset, real)
                                   : Store(launch, scalar.offset, static_cast<float>(real));
  }
  std::optional<int64_t> integer = value.try_cast<int64_t>();
  if (!integer) {
    Fail(kInputError, "The kernel ", signature.name, " needs an integer for ", scalar.name, ", but got a ",
         value.GetTypeKey(), ".");
  }
  // A uint64 travels as the int64 with the same bits.
  if (scalar.dtype.bits == 64) return Store(launch, scalar.offset, *integer);
  if (!(scalar.dtype.code == kDLInt ? Fits<int32_t>(*integer) : Fits<uint32_t>(*integer))) {
    Fail(kInputError, "The value ", *integer, " does not fit ", scalar.name, ", which the kernel ",
         signature.name, " takes as ", scalar.dtype, ". Pass a smaller value, or declare a wider type.");
  }
  Store(launch, scalar.offset, static_cast<uint32_t>(*integer));
}

void Pipeline::CheckLoopBudget(ffi::PackedArgs scalars) const {
  const int64_t budget = context->options.loop_budget;
  const int64_t iterations = budget ? Count(signature.loop_iterations, scalars) : 0;
  if (iterations > budget) {
    Fail(kUnsupportedError, "The kernel ", signature.name, " may run ", iterations,
         " loop iterations in one invocation, but this driver silently stops loops after ", budget,
         ". Use smaller inputs or a newer driver.");
  }
}

}  // namespace relax_vulkan
