#include "provider/provider.h"

#include <map>

#include "provider/context_node.h"

namespace rvk::provider {
namespace {

// Sessions share a device for as long as one of them lives. A lost device stays lost, so it is replaced.
std::shared_ptr<rvk_device> OpenDevice(size_t index) {
  static std::mutex mutex;
  static std::map<size_t, std::weak_ptr<rvk_device>> devices;
  const std::lock_guard lock(mutex);
  std::shared_ptr<rvk_device> device = devices[index].lock();
  if (!device || rvk_device_is_lost(device.get())) {
    rvk_device* opened = nullptr;
    Check(rvk_device_open(index, &opened));
    device.reset(opened, rvk_device_free);
    devices[index] = device;
  }
  return device;
}

}  // namespace

Provider::Provider(const OrtSessionOptions* options, const OrtLogger* logger)
    : OrtEp{}, options_(options), logger_(logger) {
  ort_version_supported = kApiVersion;
  GetName = [](const OrtEp*) noexcept -> const char* { return kName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return Guard([&] { static_cast<Provider*>(self)->Claim(graph, claims); });
  };
  // ONNX Runtime only logs what fails earlier, or retries without us, so all that can fail is done here.
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** kernels, OrtNode**) noexcept {
    return Guard([&] {
      std::vector<std::unique_ptr<Partition>> partitions(count);
      auto* provider = static_cast<Provider*>(self);
      for (size_t i = 0; i < count; ++i) partitions[i] = provider->Load(graphs[i], fused[i]);
      for (size_t i = 0; i < count; ++i) kernels[i] = partitions[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** kernels, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<Partition*>(kernels[i]);
  };
}

void Provider::Claim(const OrtGraph* graph, OrtEpGraphSupportInfo* claims) {
  bool has_partitions = false;
  for (const OrtNode* node : NodesOf(graph)) {
    if (!IsOurs(node)) continue;
    Check(ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(claims, &node, 1, nullptr));
    has_partitions = true;
  }
  const OrtNode* parent = nullptr;
  Check(ort->Graph_GetParentNode(graph, &parent));
  if (has_partitions || parent) return;
  constexpr char kMessage[] =
      "The model has no partition for Vulkan, so none of it runs there. `relax-vulkan compile --onnxruntime` "
      "makes them, or says why not.";
  Check(ort->Logger_LogMessage(logger_, ORT_LOGGING_LEVEL_WARNING, kMessage, ORT_TSTR("provider.cc"),
                               __LINE__, __func__));
}

std::optional<std::filesystem::path> Provider::FolderOf(const OrtGraph* graph) const {
  if (options_.context_folder) return std::filesystem::u8path(*options_.context_folder);
  const ORTCHAR_T* model_path = nullptr;
  Check(ort->Graph_GetModelPath(graph, &model_path));
  if (model_path && *model_path) return std::filesystem::path(model_path).parent_path();
  if (options_.context_file_path) return std::filesystem::u8path(*options_.context_file_path).parent_path();
  return std::nullopt;
}

std::unique_ptr<Partition> Provider::Load(const OrtGraph* graph, const OrtNode* fused) {
  options_.Validate();
  if (!device_) device_ = OpenDevice(options_.DeviceIndex());
  const OrtNode* node = NodesOf(graph).at(0);
  try {
    const Context context(node, FolderOf(graph));
    const char* cache = options_.cache_folder.empty() ? nullptr : options_.cache_folder.c_str();
    return std::make_unique<Partition>(node, fused, context.model(), device_.get(), cache);
  } catch (const Failure& failure) {
    throw Failure(failure.code, "Cannot load ", StringAttribute(node, "partition_name"),
                  ", which was compiled for ", StringAttribute(node, "hardware_architecture"), ". ",
                  failure.what());
  }
}

}  // namespace rvk::provider
