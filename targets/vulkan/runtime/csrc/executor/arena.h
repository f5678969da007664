// Memory that tensors share, with places at which those alive at the same time never overlap.
#pragma once

#include "device/device.h"

namespace rvk {

struct Lifetime {
  uint64_t size;
  // The first and the last command that use the tensor.
  int64_t first, last;
};

// A device limits the size of one allocation, so an arena is a row of chunks.
struct Layout {
  uint64_t Size() const;

  // Each tensor's chunk, and its offset there.
  std::vector<std::pair<size_t, uint64_t>> places;
  std::vector<uint64_t> chunk_sizes;
};

// The largest tensors go first, each into the lowest gap. One beyond `chunk_limit` gets a chunk of its own.
Layout Place(const std::vector<Lifetime>& tensors, uint64_t chunk_limit);
uint64_t PeakLiveBytes(const std::vector<Lifetime>& tensors);

class Arena {
 public:
  explicit Arena(bool is_staging) : is_staging_(is_staging) {}

  bool Holds(const Layout& layout) const;
  // Replaces the chunks that are too small. Each is dropped first, so that two are never held.
  void Grow(Device& device, const Layout& layout);
  Buffer View(std::pair<size_t, uint64_t> place, uint64_t size) const;
  uint64_t Size() const;

 private:
  bool is_staging_;
  std::vector<Buffer> chunks_;
};

}  // namespace rvk
