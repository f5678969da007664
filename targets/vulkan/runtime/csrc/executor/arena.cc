#include "executor/arena.h"

#include <algorithm>
#include <numeric>

namespace rvk {
namespace {

uint64_t Padded(const Lifetime& tensor) { return RoundUp(std::max<uint64_t>(tensor.size, 1), kAlignment); }

struct Placed {
  uint64_t begin, end;
  int64_t first, last;
};

// `chunk` is sorted by `begin`.
uint64_t LowestGap(const std::vector<Placed>& chunk, const Lifetime& tensor) {
  const uint64_t size = Padded(tensor);
  uint64_t offset = 0;
  for (const Placed& rival : chunk) {
    if (offset + size <= rival.begin) break;
    if (rival.first <= tensor.last && tensor.first <= rival.last) offset = std::max(offset, rival.end);
  }
  return offset;
}

}  // namespace

uint64_t Layout::Size() const {
  return std::accumulate(chunk_sizes.begin(), chunk_sizes.end(), uint64_t{0}, SaturatingSum);
}

Layout Place(const std::vector<Lifetime>& tensors, uint64_t chunk_limit) {
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return Padded(tensors[a]) > Padded(tensors[b]); });
  Layout layout;
  layout.places.resize(tensors.size());
  std::vector<std::vector<Placed>> chunks;
  for (size_t index : order) {
    const Lifetime& tensor = tensors[index];
    for (size_t chunk = 0;; ++chunk) {
      if (chunk == chunks.size()) {
        chunks.emplace_back();
        layout.chunk_sizes.push_back(0);
      }
      const uint64_t begin = LowestGap(chunks[chunk], tensor), end = begin + Padded(tensor);
      if (begin > 0 && end > chunk_limit) continue;
      auto after = std::partition_point(chunks[chunk].begin(), chunks[chunk].end(),
                                        [&](const Placed& other) { return other.begin <= begin; });
      chunks[chunk].insert(after, {begin, end, tensor.first, tensor.last});
      layout.chunk_sizes[chunk] = std::max(layout.chunk_sizes[chunk], end);
      layout.places[index] = {chunk, begin};
      break;
    }
  }
  return layout;
}

uint64_t PeakLiveBytes(const std::vector<Lifetime>& tensors) {
  std::map<int64_t, int64_t> changes;
  for (const Lifetime& tensor : tensors) {
    changes[tensor.first] += tensor.size;
    changes[tensor.last + 1] -= tensor.size;
  }
  int64_t live = 0, peak = 0;
  for (auto [position, change] : changes) peak = std::max(peak, live += change);
  return peak;
}

bool Arena::Holds(const Layout& layout) const {
  const std::vector<uint64_t>& sizes = layout.chunk_sizes;
  return sizes.size() <= chunks_.size() &&
         std::equal(sizes.begin(), sizes.end(), chunks_.begin(),
                    [](uint64_t size, const Buffer& chunk) { return size <= chunk.size; });
}

void Arena::Grow(Device& device, const Layout& layout) {
  chunks_.resize(std::max(chunks_.size(), layout.chunk_sizes.size()));
  for (size_t i = 0; i < layout.chunk_sizes.size(); ++i) {
    const uint64_t size = layout.chunk_sizes[i];
    if (size <= chunks_[i].size) continue;
    chunks_[i] = {};
    chunks_[i] = is_staging_ ? device.AllocateStaging(size) : device.Allocate(size);
  }
}

Buffer Arena::View(std::pair<size_t, uint64_t> place, uint64_t size) const {
  return chunks_[place.first].View(place.second, size);
}

uint64_t Arena::Size() const {
  return std::accumulate(chunks_.begin(), chunks_.end(), uint64_t{0},
                         [](uint64_t total, const Buffer& chunk) { return total + chunk.size; });
}

}  // namespace rvk
