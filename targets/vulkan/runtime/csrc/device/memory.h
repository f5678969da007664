// Buffers are ranges of a few large blocks, because a device may allow only 4096 allocations.
#pragma once

#include <list>
#include <map>

#include "device/context.h"
#include "support/arrays.h"

namespace rvk {

// A float of any width is a NaN when all its bytes have this value.
constexpr uint32_t kPoison = 0xFFFFFFFF;

struct Block {
  VkDevice device = VK_NULL_HANDLE;
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  uint64_t size = 0;
  uint64_t address = 0;
  uint32_t heap = 0;
  VkMemoryPropertyFlags properties = 0;
  char* mapped = nullptr;
  // The sizes of the ranges that are in use, and of the free ones, by offset. A range that is released moves
  // from one to the other, which needs no allocation and so cannot fail.
  std::map<uint64_t, uint64_t> used_sizes, free_sizes;
};

// A range of a block. The memory returns to its allocator with the last copy or view.
struct Buffer {
  std::shared_ptr<const Block> block;
  uint64_t offset = 0;
  uint64_t size = 0;

  Buffer View(uint64_t start, uint64_t length) const;
  // Kernels read whole vectors, and element 0 of an empty tensor.
  uint64_t BoundSize() const { return RoundUp(std::max<uint64_t>(size, 1), 16); }
  bool IsMapped() const { return block->mapped; }
  // The host reads uncached memory many times slower than the device copies it.
  bool IsHostCached() const { return IsMapped() && block->properties & VK_MEMORY_PROPERTY_HOST_CACHED_BIT; }
  // Fills the whole of a mapped buffer.
  void WriteMapped(const void* from) const;
  // A mapped buffer's bytes, with all that the device has written to them so far.
  const char* ReadMapped() const;
};

class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  // Takes each block from the first of the memory `types` that has room for it.
  Allocator(std::shared_ptr<Context> context, std::vector<uint32_t> types, bool maps);

  Buffer Allocate(uint64_t size);
  // The largest size that `Allocate` takes.
  uint64_t Limit() const;
  // Bytes taken from the driver.
  uint64_t Reserved();

 private:
  Block NewBlock(uint64_t size);
  std::vector<uint32_t> TypesToTry(const VkMemoryRequirements& needs) const;
  void Release(Block* block, uint64_t offset);

  std::shared_ptr<Context> context_;
  std::vector<uint32_t> types_;
  bool maps_;
  std::mutex mutex_;
  std::list<Block> blocks_;
};

}  // namespace rvk
