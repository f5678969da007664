#include "device/pipeline.h"

#include <cstring>
#include <limits>

#include "device/float_controls.h"

namespace rvk {
namespace {

constexpr int64_t kGridOriginBytes = 12;
// The approximate size of a SPIR-V arithmetic instruction.
constexpr double kBytesPerInstruction = 20;

uint32_t PushConstantBytes(const Kernel& kernel) {
  int64_t origin = kernel.takes_grid_origin ? kGridOriginBytes : 0;
  return RoundUp(std::max(origin, kernel.arguments_in_buffer ? 0 : kernel.argument_bytes), 4);
}

// A bound on a kernel's iterations or operations. One that overflows is still a bound.
double Count(const Expr& count, const Values& scalars) try {
  return std::max(0.0, count.Evaluate(scalars).AsFloat());
} catch (const Error&) {
  return kMostBytes;
}

// The operations of one invocation.
double Work(const Kernel& kernel, const Values& scalars) {
  if (kernel.work) return Count(*kernel.work, scalars);
  // Older kernels count only iterations. None of those can run more than the whole code.
  return (Count(kernel.loop_iterations, scalars) + 1) * kernel.spirv.size() / kBytesPerInstruction;
}

}  // namespace

Pipeline::Pipeline(std::shared_ptr<Context> owner, std::shared_ptr<const Kernel> built, std::string& cache,
                   bool inspectable)
    : context(std::move(owner)), kernel(std::move(built)), push_constant_bytes(PushConstantBytes(*kernel)) {
  CheckFits(*kernel, context->physical.info);
  const std::string action = "build the kernel " + kernel->name;
  std::vector<VkDescriptorSetLayoutBinding> slots;
  for (uint32_t slot = 0; slot < kernel->bindings.size() + kernel->arguments_in_buffer; ++slot) {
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

  const std::vector<uint32_t> words = PreservingSpecialValues(kernel->spirv, context->physical.info);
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
  const bool one_subgroup = kernel->workgroup_size == std::array<int64_t, 3>{subgroup, 1, 1};
  if (physical.subgroup_control.computeFullSubgroups && (one_subgroup || kernel->subgroup_size)) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  // Where no size can be required, full subgroups have the size that the device reports.
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo required{
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO, nullptr,
      static_cast<uint32_t>(kernel->subgroup_size.value_or(subgroup))};
  if (kernel->subgroup_size && physical.subgroup_control.subgroupSizeControl &&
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

Inspection Pipeline::Inspect() const {
  Inspection report;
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
        report.statistics.emplace_back(entry.name, Number::Integer(entry.value.b32 != 0));
        break;
      case VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_FLOAT64_KHR:
        report.statistics.emplace_back(entry.name, Number::Float(entry.value.f64));
        break;
      default:
        report.statistics.emplace_back(entry.name, Number::Integer(entry.value.i64));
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
    if (listings[i].isText) report.listings.emplace_back(listings[i].name, texts[i].c_str());
  }
  return report;
}

Launch Pipeline::Bind(std::vector<Buffer> tensors, const Values& numbers) const {
  const size_t scalars = kernel->scalars.size(), extents = kernel->grid_axes.size();
  if (tensors.size() != kernel->bindings.size() || numbers.size() != scalars + extents) {
    Fail(RVK_ERROR_INPUT, "The kernel ", kernel->name, " takes ", kernel->bindings.size(), " tensors, ",
         scalars, " scalars and ", extents, " extents, but got ", tensors.size(), " tensors and ",
         numbers.size(), " numbers.");
  }
  Launch launch;
  launch.tensors = std::move(tensors);
  for (size_t i = 0; i < extents; ++i) {
    if (auto axis = kernel->grid_axes[i]) SetExtent(*axis, numbers[scalars + i].AsInteger(), launch);
  }
  if (launch.Empty()) return launch;

  launch.arguments.resize(std::max<int64_t>(kernel->argument_bytes, push_constant_bytes));
  for (size_t i = 0; i < launch.tensors.size(); ++i) PackTensor(i, launch);
  for (size_t i = 0; i < scalars; ++i) PackScalar(kernel->scalars[i], numbers[i], launch);
  auto [x, y, z] = kernel->workgroup_size;
  CheckLoopBudget(numbers);
  launch.workgroup_work = (1 + Work(*kernel, numbers)) * x * y * z;
  return launch;
}

void Pipeline::SetExtent(int axis, int64_t extent, Launch& launch) const {
  int64_t limit = kernel->takes_grid_origin ? std::numeric_limits<int32_t>::max() : kGuaranteedGrid;
  if (extent > limit) {
    Fail(RVK_ERROR_UNSUPPORTED, "The kernel ", kernel->name, " needs ", extent, " workgroups along blockIdx.",
         "xyz"[axis], ", but can launch at most ", limit, ". Use smaller inputs.");
  }
  launch.grid[axis] = std::max<int64_t>(extent, 0);
}

void Pipeline::PackTensor(size_t index, Launch& launch) const {
  const Buffer& tensor = launch.tensors[index];
  if (tensor.block->device != context->handle) {
    Fail(RVK_ERROR_INPUT, "The kernel ", kernel->name,
         " got a tensor of another device, or of one that was lost. Copy the tensor to this device.");
  }
  uint64_t limit = context->physical.properties.properties.limits.maxStorageBufferRange;
  if (tensor.BoundSize() > limit) {
    Fail(RVK_ERROR_UNSUPPORTED, "The kernel ", kernel->name, " needs a tensor of ", tensor.size,
         " bytes, but the device binds at most ", limit,
         ". Use smaller inputs, or compile with larger `typical` sizes.");
  }
  const uint64_t elements = tensor.size / DtypeSize(kernel->bindings[index].dtype);
  if (elements > std::numeric_limits<int32_t>::max()) {
    Fail(RVK_ERROR_UNSUPPORTED, "The kernel ", kernel->name, " needs a tensor of ", elements,
         " elements, but its indices are signed 32-bit integers. Use smaller inputs.");
  }
  if (auto offset = kernel->bindings[index].address_offset) {
    Number::Unsigned(tensor.block->address + tensor.offset).Store(RVK_UINT64, &launch.arguments[*offset]);
  }
}

void Pipeline::PackScalar(const Kernel::Scalar& scalar, Number value, Launch& launch) const {
  char* place = &launch.arguments[scalar.offset];
  if (scalar.dtype == RVK_FLOAT32 || scalar.dtype == RVK_FLOAT64) return value.Store(scalar.dtype, place);
  if (value.kind == Number::kFloat) {
    Fail(RVK_ERROR_INPUT, "The kernel ", kernel->name, " needs an integer for ", scalar.name,
         ", but got a float.");
  }
  // TVM passes a uint64 as the int64 with the same bits.
  if (scalar.dtype == RVK_UINT64) value = Number::Unsigned(value.bits);
  if (!value.Fits(scalar.dtype)) {
    Fail(RVK_ERROR_INPUT, "The value ", value.ToText(), " does not fit ", scalar.name, ", which the kernel ",
         kernel->name, " takes as ", DtypeName(scalar.dtype),
         ". Pass a smaller value, or declare a wider type.");
  }
  value.Store(scalar.dtype, place);
}

void Pipeline::CheckLoopBudget(const Values& scalars) const {
  const int64_t budget = context->physical.info.loop_budget.value_or(0);
  const auto iterations = static_cast<int64_t>(
      budget ? std::min<double>(Count(kernel->loop_iterations, scalars), kMostBytes) : 0);
  if (iterations > budget) {
    Fail(RVK_ERROR_UNSUPPORTED, "The kernel ", kernel->name, " may run ", iterations,
         " loop iterations in one invocation, but this driver silently stops loops after ", budget,
         ". Use smaller inputs or a newer driver.");
  }
}

}  // namespace rvk
