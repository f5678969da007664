#include "device/instance.h"

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <set>
#include <utility>

namespace rvk {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

struct MessageLog {
  std::mutex mutex;
  std::vector<std::string> messages;
};
// Never destroyed: the layer may still speak while the process exits.
MessageLog& message_log = *new MessageLog;

VkBool32 VKAPI_CALL OnMessage(VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                              const VkDebugUtilsMessengerCallbackDataEXT* data, void*) try {
  std::string message = std::string(data->pMessageIdName ? data->pMessageIdName : "") + ": " + data->pMessage;
  std::fprintf(stderr, "Vulkan validation: %s\n", message.c_str());
  std::lock_guard lock(message_log.mutex);
  message_log.messages.push_back(std::move(message));
  return VK_FALSE;
} catch (const std::bad_alloc&) {
  return VK_FALSE;  // An exception must not unwind through the layer.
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

std::set<std::string> ExtensionNames(const std::vector<VkExtensionProperties>& extensions) {
  std::set<std::string> names;
  for (const auto& extension : extensions) names.insert(extension.extensionName);
  return names;
}

template <typename Head, typename Link>
void Chain(Head& head, Link& link) {
  link.pNext = std::exchange(head.pNext, &link);
}

std::unique_ptr<PhysicalDevice> Usable(VkPhysicalDevice handle, VkPhysicalDeviceType type) {
  VkPhysicalDeviceProperties properties;
  vk.GetPhysicalDeviceProperties(handle, &properties);
  if (properties.deviceType != type || properties.apiVersion < VK_API_VERSION_1_1) return nullptr;
  auto families = Enumerate<VkQueueFamilyProperties>(
      [&](uint32_t* count, auto items) { vk.GetPhysicalDeviceQueueFamilyProperties(handle, count, items); });
  for (uint32_t index = 0; index < families.size(); ++index) {
    if (families[index].queueFlags & VK_QUEUE_COMPUTE_BIT) {
      return std::make_unique<PhysicalDevice>(handle, index, families[index].timestampValidBits);
    }
  }
  return nullptr;
}

auto MmaShapes(const PhysicalDevice& device) {
  decltype(Report::mma_shapes) shapes;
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

Report ReportOf(const PhysicalDevice& device) {
  const VkPhysicalDeviceLimits& limits = device.properties.properties.limits;
  Report report;
  report.device_name = device.properties.properties.deviceName;
  report.driver_name = device.driver.driverName;
  report.driver_info = device.driver.driverInfo;
  std::copy_n(limits.maxComputeWorkGroupSize, 3, report.max_workgroup_size.begin());
  for (uint32_t i = 0; i < device.memory.memoryTypeCount; ++i) {
    const VkMemoryType& type = device.memory.memoryTypes[i];
    report.memory_types.emplace_back(type.propertyFlags, type.heapIndex);
  }
  for (uint32_t i = 0; i < device.memory.memoryHeapCount; ++i) {
    report.memory_heaps.emplace_back(device.memory.memoryHeaps[i].flags, device.memory.memoryHeaps[i].size);
  }
  report.mma_shapes = MmaShapes(device);
  // clang-format off
#define RVK_NUMBER(record, field) {#field, static_cast<int64_t>(record.field)}
  const std::pair<const char*, int64_t> numbers[] = {
      RVK_NUMBER(device.properties.properties, deviceType),
      RVK_NUMBER(device.properties.properties, vendorID),
      RVK_NUMBER(device.subgroups, subgroupSize),
      RVK_NUMBER(device.subgroups, supportedStages),
      RVK_NUMBER(device.subgroups, supportedOperations),
      RVK_NUMBER(device.subgroup_control, computeFullSubgroups),
      RVK_NUMBER(device.memory_model, vulkanMemoryModel),
      RVK_NUMBER(device.matrices, cooperativeMatrix),
      RVK_NUMBER(device.driver, driverID),
      RVK_NUMBER(device.nvidia_cores, shaderSMCount),
      RVK_NUMBER(device.amd_cores, activeComputeUnitCount),
      RVK_NUMBER(device.arm_cores, shaderCoreCount),
      RVK_NUMBER(device.subgroup_control, subgroupSizeControl),
      RVK_NUMBER(device.subgroup_sizes, requiredSubgroupSizeStages),
      RVK_NUMBER(device.subgroup_sizes, minSubgroupSize),
      RVK_NUMBER(device.subgroup_sizes, maxSubgroupSize),
      RVK_NUMBER(device.dot_speeds, integerDotProduct4x8BitPackedMixedSignednessAccelerated),
      RVK_NUMBER(limits, maxComputeWorkGroupInvocations),
      RVK_NUMBER(limits, maxComputeSharedMemorySize),
      RVK_NUMBER(limits, maxPushConstantsSize),
      RVK_NUMBER(limits, maxPerStageDescriptorStorageBuffers),
      RVK_NUMBER(limits, maxStorageBufferRange),
      RVK_NUMBER(device.features.features, shaderFloat64),
      RVK_NUMBER(device.features.features, shaderInt64),
      RVK_NUMBER(device.narrow_types, shaderFloat16),
      RVK_NUMBER(device.narrow_types, shaderInt8),
      RVK_NUMBER(device.dot_products, shaderIntegerDotProduct),
      RVK_NUMBER(device.storage8, storageBuffer8BitAccess),
      RVK_NUMBER(device.storage16, storageBuffer16BitAccess),
      RVK_NUMBER(device.addresses, bufferDeviceAddress),
      RVK_NUMBER(device.floats, shaderSignedZeroInfNanPreserveFloat16),
      RVK_NUMBER(device.floats, shaderSignedZeroInfNanPreserveFloat32),
      RVK_NUMBER(device.floats, shaderSignedZeroInfNanPreserveFloat64),
      RVK_NUMBER(device.floats, shaderRoundingModeRTEFloat16),
      RVK_NUMBER(device.floats, shaderRoundingModeRTEFloat32),
      RVK_NUMBER(device.floats, shaderRoundingModeRTEFloat64),
      RVK_NUMBER(device.floats, roundingModeIndependence),
  };
  // clang-format on
  report.numbers.insert(std::begin(numbers), std::end(numbers));
  return report;
}

// Gives null where there is no driver.
VkInstance CreateInstance() {
  const bool validate = Switch("RELAX_VULKAN_VALIDATE", {"0", "1"}) == "1";
  LoadGlobalFunctions();
  VkApplicationInfo application{VK_STRUCTURE_TYPE_APPLICATION_INFO};
  application.pEngineName = "relax-vulkan";
  application.apiVersion = VK_API_VERSION_1_1;
  VkInstanceCreateInfo info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO};
  info.pApplicationInfo = &application;

  std::vector<const char*> extensions;
  auto offered = ExtensionNames(Enumerate<VkExtensionProperties>(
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
    auto of_layer = ExtensionNames(Enumerate<VkExtensionProperties>([](uint32_t* count, auto items) {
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
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) return VK_NULL_HANDLE;
  if (result == VK_ERROR_LAYER_NOT_PRESENT) {
    Fail(RVK_ERROR_DEVICE,
         "RELAX_VULKAN_VALIDATE is set, but the Khronos validation layer could not be loaded. "
         "Install it and name its folder in VK_LAYER_PATH, or unset the variable.");
  }
  Check(result, "start");
  LoadInstanceFunctions(instance);
  if (validate) ListenToValidation(instance);
  return instance;
}

PhysicalDevices Discover() {
  static const VkInstance instance = CreateInstance();
  if (!instance) return {};
  // A driver without hardware makes this call fail, which means no more than an empty list.
  auto handles = Enumerate<VkPhysicalDevice>([&](uint32_t* count, auto items) {
    if (vk.EnumeratePhysicalDevices(instance, count, items) < VK_SUCCESS) *count = 0;
  });
  PhysicalDevices devices;
  for (auto type :
       {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER, VK_PHYSICAL_DEVICE_TYPE_CPU}) {
    for (VkPhysicalDevice handle : handles) {
      if (auto device = Usable(handle, type)) devices.push_back(std::move(device));
    }
  }
  return devices;
}

}  // namespace

PhysicalDevice::PhysicalDevice(VkPhysicalDevice handle, uint32_t queue_family, uint32_t timestamp_bits)
    : handle(handle), queue_family(queue_family), timestamp_bits(timestamp_bits) {
  auto offered = ExtensionNames(Enumerate<VkExtensionProperties>([&](uint32_t* count, auto items) {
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
  report = ReportOf(*this);
  info = Describe(report);
}

const PhysicalDevices& ListDevices() {
  RefuseIfForked();
  // Never destroyed, since a thread may still be running a model while the process exits.
  static const PhysicalDevices& devices = *new PhysicalDevices(Discover());
  return devices;
}

const PhysicalDevice& FindDevice(int64_t index) {
  const PhysicalDevices& devices = ListDevices();
  if (devices.empty()) {
    Fail(RVK_ERROR_DEVICE,
         "No Vulkan 1.1 device was found. Install your GPU's Vulkan driver, or the software driver lavapipe "
         "(on Debian and Ubuntu: apt install mesa-vulkan-drivers). If VK_DRIVER_FILES is set, check the file "
         "that it names.");
  }
  if (uint64_t(index) >= devices.size()) {
    size_t number = 0;
    Fail(RVK_ERROR_DEVICE, "There is no Vulkan device ", index, ". Choose one of these. ",
         Join(devices, "; ", [&](const auto& device) { return Text(number++, ": ", device->info.name); }));
  }
  return *devices[index];
}

std::vector<std::string> TakeValidationMessages() {
  std::lock_guard lock(message_log.mutex);
  return std::exchange(message_log.messages, {});
}

}  // namespace rvk
