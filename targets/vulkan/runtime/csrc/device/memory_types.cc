#include "device/memory_types.h"

#include <algorithm>

#include "device/vulkan_api.h"

namespace rvk {
namespace {

// A heap below this size, beside a larger one, is a window or a carve-out that the display needs too.
constexpr uint64_t kSmallHeap = 1 << 30;
// A type with any further flag is for a special purpose.
constexpr uint32_t kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
                   kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
                   kCoherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                   kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

// What counts against a type, the worst first.
using Drawbacks = std::array<bool, 4>;

template <typename Rank>
std::vector<uint32_t> Ranked(const Report& report, uint32_t required, Rank drawbacks) {
  uint64_t largest = 0;
  for (auto [flags, size] : report.memory_heaps) largest = std::max(largest, size);
  std::vector<std::pair<Drawbacks, uint32_t>> usable;
  for (uint32_t index = 0; index < report.memory_types.size(); ++index) {
    const auto [flags, heap] = report.memory_types[index];
    if (flags > (kLocal | kVisible | kCoherent | kCached) || (flags & required) != required) continue;
    const bool has_small_heap = report.memory_heaps.at(heap).second < std::min(kSmallHeap, largest);
    usable.emplace_back(drawbacks(flags, has_small_heap), index);
  }
  std::sort(usable.begin(), usable.end());
  std::vector<uint32_t> types;
  for (const auto& [rank, index] : usable) types.push_back(index);
  return types;
}

}  // namespace

std::vector<uint32_t> TensorMemoryTypes(const Report& report, bool unified) {
  return Ranked(report, unified ? kVisible | kCoherent : 0, [&](uint32_t flags, bool has_small_heap) {
    const bool is_local = flags & kLocal, is_cached = flags & kCached;
    const bool is_mapped_in_vain = !unified && flags & kVisible;
    // Outside the device's own memory, a cached type makes the GPU snoop the host's caches.
    return Drawbacks{has_small_heap, !is_local, is_mapped_in_vain, is_local != is_cached};
  });
}

std::vector<uint32_t> StagingMemoryTypes(const Report& report) {
  return Ranked(report, kVisible, [](uint32_t flags, bool has_small_heap) {
    return Drawbacks{!(flags & kCached), has_small_heap, !(flags & kCoherent), (flags & kLocal) != 0};
  });
}

}  // namespace rvk
