// The two functions that ONNX Runtime looks for in a plug-in, and the factory that they give it.
#include "provider/provider.h"

#ifdef _WIN32
#define RVK_EXPORT extern "C" __declspec(dllexport)
#else
#define RVK_EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace rvk::provider {
namespace {

// The provider is listed once, under the CPU, in whose memory its inputs and outputs lie. ONNX Runtime does
// not list every Vulkan device, and a process that only registers the library need not start a driver.
void ListDevice(OrtEpFactory* factory, const OrtHardwareDevice* const* hardware, size_t hardware_count,
                OrtEpDevice** devices, size_t capacity, size_t* count) {
  *count = 0;
  for (size_t i = 0; i < hardware_count && capacity > 0 && *count == 0; ++i) {
    if (ort->HardwareDevice_Type(hardware[i]) != OrtHardwareDeviceType_CPU) continue;
    Check(ort->GetEpApi()->CreateEpDevice(factory, hardware[i], nullptr, nullptr, devices));
    *count = 1;
  }
}

OrtEpFactory* NewFactory() {
  auto* factory = new OrtEpFactory{};
  factory->ort_version_supported = kApiVersion;
  factory->GetName = [](const OrtEpFactory*) noexcept -> const char* { return kName; };
  factory->GetVendor = [](const OrtEpFactory*) noexcept { return "relax-vulkan"; };
  factory->GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
  factory->GetVersion = [](const OrtEpFactory*) noexcept { return RVK_PROVIDER_VERSION; };
  factory->GetSupportedDevices = [](auto... arguments) noexcept {
    return Guard([&] { ListDevice(arguments...); });
  };
  factory->CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*,
                         size_t, const OrtSessionOptions* options, const OrtLogger* logger,
                         OrtEp** provider) noexcept {
    return Guard([&] { *provider = new Provider(options, logger); });
  };
  factory->ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
    delete static_cast<Provider*>(provider);
  };

  // ONNX Runtime calls these without looking whether they are set. It never sees the device's memory.
  factory->CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                                OrtAllocator** allocator) noexcept {
    return Guard([&] { *allocator = nullptr; });
  };
  factory->ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
  factory->CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
    return Guard([&] { *transfer = nullptr; });
  };
  factory->IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  return factory;
}

}  // namespace
}  // namespace rvk::provider

RVK_EXPORT OrtStatus* CreateEpFactories(const char*, const OrtApiBase* base, const OrtLogger*,
                                        OrtEpFactory** factories, size_t capacity, size_t* count) {
  using namespace rvk::provider;
  const OrtApi* api = base->GetApi(kApiVersion);
  if (!api) {
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "The Vulkan provider needs ONNX Runtime 1.23 or later.");
  }
  ort = api;
  return Guard([&] {
    if (capacity == 0) throw Failure(ORT_INVALID_ARGUMENT, "There is no room for the provider's factory.");
    factories[0] = NewFactory();
    *count = 1;
  });
}

RVK_EXPORT OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete factory;
  return nullptr;
}
