#include "instance.h"

#include <tvm/ffi/container/array.h>

#include <cstdio>
#include <mutex>
#include <utility>

namespace relax_vulkan {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

struct MessageLog {
  std::mutex mutex;
  std::vector<std::string> messages;
};
// Never destroyed: the layer may still speak while the process exits.
MessageLog& message_log = *new MessageLog;

VkBool32 VKAPI_CALL OnMessage(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                              const VkDebugUtilsMessengerCallbackDataEXT* data, void*) {
  std::string message = std::string(data->pMessageIdName ? data->pMessageIdName : "") + ": " + data->pMessage;
  std::fprintf(stderr, "Vulkan validation: %s\n", message.c_str());
  std::lock_guard lock(message_log.mutex);
  message_log.messages.push_back(std::move(message));
  return VK_FALSE;
}

void ListenToValidation(VkInstance instance) {
  VkDebugUtilsMessengerCreateInfoEXT info{VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT};
  info.messageSeverity =
      VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
  info.messageType =
      VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT;
  info.pfnUserCallback = OnMessage;
  VkDebugUtilsMessengerEXT messenger;
  Check(vk.CreateDebugUtilsMessengerEXT(instance, &info, nullptr, &messenger), "listen to validation");
}

std::set<std::string> Names(const std::vector<VkExtensionProperties>& extensions) {
  std::set<std::string> names;
  for (const auto& extension : extensions) names.insert(extension.extensionName);
  return names;
}

template <typename Head, typename Link>
void Chain(Head& head, Link& link) {
  link.pNext = std::exchange(head.pNext, &link);
}

const PhysicalDevice* Usable(VkPhysicalDevice handle) {
  VkPhysicalDeviceProperties properties;
  vk.GetPhysicalDeviceProperties(handle, &properties);
  if (properties.apiVersion < VK_API_VERSION_1_1) return nullptr;
  auto families = Enumerate<VkQueueFamilyProperties>(
      [&](uint32_t* count, auto items) { vk.GetPhysicalDeviceQueueFamilyProperties(handle, count, items); });
  for (uint32_t index = 0; index < families.size(); ++index) {
    if (families[index].queueFlags & VK_QUEUE_COMPUTE_BIT) {
      return new PhysicalDevice(handle, index, families[index].timestampValidBits);
    }
  }
  return nullptr;
}

using Table = ffi::Array<ffi::Array<int64_t>>;

// M, N, K and the component types of A, B and the accumulator, for each product that a subgroup does.
Table MmaShapes(const PhysicalDevice& device) {
  Table shapes;
  if (!device.matrices.cooperativeMatrix) return shapes;
  auto list = [&](uint32_t* count, auto items) {
    Check(vk.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(device.handle, count, items),
          "list matrix shapes");
  };
  for (const auto& m : Enumerate(
           list, VkCooperativeMatrixPropertiesKHR{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR})) {
    if (m.scope == VK_SCOPE_SUBGROUP_KHR && m.CType == m.ResultType && !m.saturatingAccumulation) {
      shapes.push_back({m.MSize, m.NSize, m.KSize, int64_t{m.AType}, int64_t{m.BType}, int64_t{m.CType}});
    }
  }
  return shapes;
}

// The property flags and the heap of each memory type.
Table MemoryTypes(const VkPhysicalDeviceMemoryProperties& memory) {
  Table types;
  for (uint32_t i = 0; i < memory.memoryTypeCount; ++i) {
    types.push_back({memory.memoryTypes[i].propertyFlags, memory.memoryTypes[i].heapIndex});
  }
  return types;
}

// The flags and the size of each heap.
Table MemoryHeaps(const VkPhysicalDeviceMemoryProperties& memory) {
  Table heaps;
  for (uint32_t i = 0; i < memory.memoryHeapCount; ++i) {
    heaps.push_back({memory.memoryHeaps[i].flags, static_cast<int64_t>(memory.memoryHeaps[i].size)});
  }
  return heaps;
}

}  // namespace

PhysicalDevice::PhysicalDevice(VkPhysicalDevice handle, uint32_t queue_family, uint32_t timestamp_bits)
    : handle(handle), queue_family(queue_family), timestamp_bits(timestamp_bits) {
  auto offered = Names(Enumerate<VkExtensionProperties>([&](uint32_t* count, auto items) {
    Check(vk.EnumerateDeviceExtensionProperties(handle, nullptr, count, items), "list device extensions");
  }));
  auto enable = [&](const char* name) {
    if (offered.count(name)) extensions.push_back(name);
    return offered.count(name) != 0;
  };
  enable("VK_KHR_portability_subset");
  Chain(features, storage16);
  Chain(properties, subgroups);
  Chain(properties, allocation);
  if (enable(VK_KHR_8BIT_STORAGE_EXTENSION_NAME)) Chain(features, storage8);
  if (enable(VK_KHR_SHADER_FLOAT16_INT8_EXTENSION_NAME)) Chain(features, narrow_types);
  if (enable(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) {
    Chain(features, dot_products);
    Chain(properties, dot_speeds);
  }
  if (enable(VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME)) Chain(features, addresses);
  if (enable(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) {
    Chain(features, subgroup_control);
    Chain(properties, subgroup_sizes);
  }
  if (enable(VK_KHR_VULKAN_MEMORY_MODEL_EXTENSION_NAME)) Chain(features, memory_model);
  if (enable(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME)) Chain(features, matrices);
  if (enable(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME)) Chain(features, executables);
  if (enable(VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME)) Chain(properties, driver);
  if (enable(VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME)) Chain(properties, floats);
  // These are only asked for their properties, which needs no enabling.
  if (offered.count(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) Chain(properties, nvidia_cores);
  if (offered.count(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) Chain(properties, amd_cores);
  if (offered.count(VK_ARM_SHADER_CORE_BUILTINS_EXTENSION_NAME)) Chain(properties, arm_cores);
  vk.GetPhysicalDeviceFeatures2(handle, &features);
  vk.GetPhysicalDeviceProperties2(handle, &properties);
  vk.GetPhysicalDeviceMemoryProperties(handle, &memory);

  // Other features cost time (robust buffer access above all) and no kernel needs them.
  VkPhysicalDeviceFeatures all = std::exchange(features.features, {});
  features.features.shaderFloat64 = all.shaderFloat64;
  features.features.shaderInt16 = all.shaderInt16;
  features.features.shaderInt64 = all.shaderInt64;
  matrices.cooperativeMatrixRobustBufferAccess = VK_FALSE;
  addresses.bufferDeviceAddressCaptureReplay = VK_FALSE;
  addresses.bufferDeviceAddressMultiDevice = VK_FALSE;
}

ffi::Map<ffi::String, ffi::Any> PhysicalDevice::Describe() const {
  const VkPhysicalDeviceLimits& limits = properties.properties.limits;
  const uint32_t* size = limits.maxComputeWorkGroupSize;
#define RELAX_VULKAN_TEXT(record, field) {#field, ffi::String(record.field)}
#define RELAX_VULKAN_NUMBER(record, field)     \
  {                                            \
    #field, static_cast<int64_t>(record.field) \
  }
  return {
      RELAX_VULKAN_TEXT(properties.properties, deviceName),
      RELAX_VULKAN_TEXT(driver, driverName),
      RELAX_VULKAN_TEXT(driver, driverInfo),
      RELAX_VULKAN_NUMBER(properties.properties, deviceType),
      RELAX_VULKAN_NUMBER(properties.properties, vendorID),
      RELAX_VULKAN_NUMBER(subgroups, subgroupSize),
      RELAX_VULKAN_NUMBER(subgroups, supportedStages),
      RELAX_VULKAN_NUMBER(subgroups, supportedOperations),
      RELAX_VULKAN_NUMBER(subgroup_control, computeFullSubgroups),
      RELAX_VULKAN_NUMBER(memory_model, vulkanMemoryModel),
      RELAX_VULKAN_NUMBER(matrices, cooperativeMatrix),
      {"memoryTypes", MemoryTypes(memory)},
      {"memoryHeaps", MemoryHeaps(memory)},
      {"mmaShapes", MmaShapes(*this)},
      RELAX_VULKAN_NUMBER(driver, driverID),
      RELAX_VULKAN_NUMBER(nvidia_cores, shaderSMCount),
      RELAX_VULKAN_NUMBER(amd_cores, activeComputeUnitCount),
      RELAX_VULKAN_NUMBER(arm_cores, shaderCoreCount),
      RELAX_VULKAN_NUMBER(subgroup_control, subgroupSizeControl),
      RELAX_VULKAN_NUMBER(subgroup_sizes, requiredSubgroupSizeStages),
      RELAX_VULKAN_NUMBER(subgroup_sizes, minSubgroupSize),
      RELAX_VULKAN_NUMBER(subgroup_sizes, maxSubgroupSize),
      RELAX_VULKAN_NUMBER(dot_speeds, integerDotProduct4x8BitPackedMixedSignednessAccelerated),
      RELAX_VULKAN_NUMBER(limits, maxComputeWorkGroupInvocations),
      RELAX_VULKAN_NUMBER(limits, maxComputeSharedMemorySize),
      RELAX_VULKAN_NUMBER(limits, maxPushConstantsSize),
      RELAX_VULKAN_NUMBER(limits, maxPerStageDescriptorStorageBuffers),
      RELAX_VULKAN_NUMBER(limits, maxStorageBufferRange),
      {"maxComputeWorkGroupSize", ffi::Array<int64_t>{size[0], size[1], size[2]}},
      RELAX_VULKAN_NUMBER(features.features, shaderFloat64),
      RELAX_VULKAN_NUMBER(features.features, shaderInt64),
      RELAX_VULKAN_NUMBER(narrow_types, shaderFloat16),
      RELAX_VULKAN_NUMBER(narrow_types, shaderInt8),
      RELAX_VULKAN_NUMBER(dot_products, shaderIntegerDotProduct),
      RELAX_VULKAN_NUMBER(storage8, storageBuffer8BitAccess),
      RELAX_VULKAN_NUMBER(storage16, storageBuffer16BitAccess),
      RELAX_VULKAN_NUMBER(addresses, bufferDeviceAddress),
      RELAX_VULKAN_NUMBER(floats, shaderSignedZeroInfNanPreserveFloat16),
      RELAX_VULKAN_NUMBER(floats, shaderSignedZeroInfNanPreserveFloat32),
      RELAX_VULKAN_NUMBER(floats, shaderSignedZeroInfNanPreserveFloat64),
      RELAX_VULKAN_NUMBER(floats, shaderRoundingModeRTEFloat16),
      RELAX_VULKAN_NUMBER(floats, shaderRoundingModeRTEFloat32),
      RELAX_VULKAN_NUMBER(floats, shaderRoundingModeRTEFloat64),
      RELAX_VULKAN_NUMBER(floats, roundingModeIndependence),
  };
}

std::vector<const PhysicalDevice*> CreateInstance(const std::vector<std::string>& loaders, bool validate) {
  LoadGlobalFunctions(loaders);
  VkApplicationInfo application{VK_STRUCTURE_TYPE_APPLICATION_INFO};
  application.pEngineName = "relax-vulkan";
  application.apiVersion = VK_API_VERSION_1_1;
  VkInstanceCreateInfo info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
  info.pApplicationInfo = &application;

  std::vector<const char*> extensions;
  auto offered = Names(Enumerate<VkExtensionProperties>(
      [](uint32_t* count, auto items) { vk.EnumerateInstanceExtensionProperties(nullptr, count, items); }));
  // The loader hides MoltenVK unless we ask for it.
  if (offered.count(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
    extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
    info.flags |= VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
  }

  const VkBool32 on = VK_TRUE, off = VK_FALSE;
  const VkLayerSettingEXT settings[] = {
      {kValidationLayer, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on},
      {kValidationLayer, "syncval_shader_accesses_heuristic", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on},
      {kValidationLayer, "enable_message_limit", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &off},
  };
  VkLayerSettingsCreateInfoEXT layer_settings{VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT, nullptr,
                                              static_cast<uint32_t>(std::size(settings)), settings};
  if (validate) {
    extensions.push_back(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
    // An older layer reports the settings themselves as an error.
    auto of_layer = Names(Enumerate<VkExtensionProperties>([](uint32_t* count, auto items) {
      vk.EnumerateInstanceExtensionProperties(kValidationLayer, count, items);
    }));
    if (of_layer.count(VK_EXT_LAYER_SETTINGS_EXTENSION_NAME)) info.pNext = &layer_settings;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
  }
  info.enabledExtensionCount = extensions.size();
  info.ppEnabledExtensionNames = extensions.data();

  VkInstance instance;
  VkResult result = vk.CreateInstance(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) return {};
  if (result == VK_ERROR_LAYER_NOT_PRESENT) {
    Fail(kDeviceError,
         "RELAX_VULKAN_VALIDATE is set, but the Khronos validation layer could not be loaded. "
         "Install it and name its folder in VK_LAYER_PATH, or unset the variable.");
  }
  Check(result, "start");
  LoadInstanceFunctions(instance);
  if (validate) ListenToValidation(instance);

  // A driver without hardware makes this call fail, which means no more than an empty list.
  auto handles = Enumerate<VkPhysicalDevice>([&](uint32_t* count, auto items) {
    if (vk.EnumeratePhysicalDevices(instance, count, items) < VK_SUCCESS) *count = 0;
  });
  std::vector<const PhysicalDevice*> devices;
  for (VkPhysicalDevice handle : handles) {
    if (const PhysicalDevice* device = Usable(handle)) devices.push_back(device);
  }
  return devices;
}

std::vector<std::string> TakeValidationMessages() {
  std::lock_guard lock(message_log.mutex);
  return std::exchange(message_log.messages, {});
}

}  // namespace relax_vulkan
