#include "device/memory.h"

#include <algorithm>
#include <cstring>

namespace rvk {
namespace {

constexpr uint64_t kBlockSize = 16 << 20;

bool IsUnused(const Block& block) { return block.used_sizes.empty(); }

// Flushes or invalidates the host's cache where it is not coherent. No atom is larger than kAlignment.
void SynchronizeHostCache(const Buffer& buffer, PFN_vkFlushMappedMemoryRanges call) {
  if (buffer.block->properties & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT) return;
  const uint64_t start = buffer.offset / kAlignment * kAlignment;
  VkMappedMemoryRange range{VK_STRUCTURE_TYPE_MAPPED_MEMORY_RANGE, nullptr, buffer.block->memory, start,
                            RoundUp(buffer.offset + buffer.size, kAlignment) - start};
  Check(call(buffer.block->device, 1, &range), "copy between the host and the device");
}

}  // namespace

void Buffer::WriteMapped(const void* from) const {
  if (size == 0) return;
  std::memcpy(block->mapped + offset, from, size);
  SynchronizeHostCache(*this, vk.FlushMappedMemoryRanges);
}

const char* Buffer::ReadMapped() const {
  if (size) SynchronizeHostCache(*this, vk.InvalidateMappedMemoryRanges);
  return block->mapped + offset;
}

Buffer Buffer::View(uint64_t start, uint64_t length) const {
  if (start > size || length > size - start) {
    Fail(RVK_ERROR_INPUT, length, " bytes at offset ", start, " lie outside a buffer of ", size, " bytes.");
  }
  return {block, offset + start, length};
}

Allocator::Allocator(std::shared_ptr<Context> context, std::vector<uint32_t> types, bool maps)
    : context_(std::move(context)), types_(std::move(types)), maps_(maps) {}

uint64_t Allocator::Limit() const {
  return std::min<uint64_t>(context_->physical.allocation.maxMemoryAllocationSize, kMostBytes) / kAlignment *
         kAlignment;
}

Buffer Allocator::Allocate(uint64_t size) {
  if (size > Limit()) {
    Fail(RVK_ERROR_UNSUPPORTED, "A buffer of ", size, " bytes is needed, but the device allocates at most ",
         Limit(), " at once. Use smaller inputs or another device.");
  }
  uint64_t padded = RoundUp(std::max<uint64_t>(size, 1), kAlignment);

  // Made first, so that nothing can fail between finding a range and handing it over.
  std::map<uint64_t, uint64_t> spare{{0, padded}};
  auto used = spare.extract(0);

  std::unique_lock lock(mutex_);
  auto fits = [&](const auto& range) { return range.second >= padded; };
  auto block = std::find_if(blocks_.begin(), blocks_.end(), [&](const Block& candidate) {
    return std::any_of(candidate.free_sizes.begin(), candidate.free_sizes.end(), fits);
  });
  if (block == blocks_.end()) {
    // A large buffer gets a block of its own size, so that no half-empty block is left behind.
    block = blocks_.insert(block, NewBlock(padded > kBlockSize / 4 ? padded : kBlockSize));
  }
  auto [offset, available] = *std::find_if(block->free_sizes.begin(), block->free_sizes.end(), fits);
  auto rest = block->free_sizes.extract(offset);
  rest.key() += padded;
  rest.mapped() -= padded;
  if (available > padded) block->free_sizes.insert(std::move(rest));
  used.key() = offset;
  block->used_sizes.insert(std::move(used));
  lock.unlock();

  auto release = [self = shared_from_this(), offset = offset](Block* owner) { self->Release(owner, offset); };
  return {std::shared_ptr<Block>(&*block, release), offset, size};
}

void Allocator::Release(Block* block, uint64_t offset) {
  if (IsForked()) return;
  std::lock_guard lock(mutex_);
  auto& free_sizes = block->free_sizes;
  auto range = free_sizes.insert(block->used_sizes.extract(offset)).position;
  if (auto after = free_sizes.find(offset + range->second); after != free_sizes.end()) {
    range->second += after->second;
    free_sizes.erase(after);
  }
  if (range != free_sizes.begin()) {
    if (auto before = std::prev(range); before->first + before->second == offset) {
      before->second += range->second;
      free_sizes.erase(range);
    }
  }
  // One unused block stays, so that a loop that allocates and frees does not call the driver.
  if (IsUnused(*block) &&
      (block->size != kBlockSize || std::count_if(blocks_.begin(), blocks_.end(), IsUnused) > 1)) {
    blocks_.remove_if([&](const Block& other) { return &other == block; });
  }
}

uint64_t Allocator::Reserved() {
  std::lock_guard lock(mutex_);
  uint64_t total = 0;
  for (const Block& block : blocks_) total += block.size;
  return total;
}

std::vector<uint32_t> Allocator::TypesToTry(const VkMemoryRequirements& needs) const {
  const VkPhysicalDeviceMemoryProperties& memory = context_->physical.memory;
  std::vector<uint32_t> types;
  std::copy_if(types_.begin(), types_.end(), std::back_inserter(types),
               [&](uint32_t type) { return needs.memoryTypeBits >> type & 1; });
  if (types.empty()) {
    Fail(RVK_ERROR_DEVICE, "The device has no memory type for storage buffers. Update its driver.");
  }
  // A full heap is still tried last, since software drivers state a nominal size.
  std::stable_partition(types.begin(), types.end(), [&](uint32_t type) {
    const uint32_t heap = memory.memoryTypes[type].heapIndex;
    uint64_t used = needs.size;
    for (const Block& block : blocks_) used += block.heap == heap ? block.size : 0;
    return used <= memory.memoryHeaps[heap].size;
  });
  return types;
}

Block Allocator::NewBlock(uint64_t size) {
  Context& context = *context_;
  const bool addressable = context.physical.addresses.bufferDeviceAddress;
  const std::string action = "allocate " + std::to_string(size) + " bytes";
  Block block;
  block.device = context.handle;
  block.size = size;
  block.free_sizes[0] = size;

  VkBufferCreateInfo buffer{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO};
  buffer.size = size;
  buffer.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                 VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  if (addressable) buffer.usage |= VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  block.buffer = {context, vk.CreateBuffer, vk.DestroyBuffer, buffer, action};

  VkMemoryRequirements needs;
  vk.GetBufferMemoryRequirements(context.handle, block.buffer, &needs);
  VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                  VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo memory{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, addressable ? &flags : nullptr,
                              needs.size};
  auto allocate = [&, types = TypesToTry(needs)](VkDevice device, auto, auto callbacks, auto* handle) {
    VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    for (size_t i = 0; i < types.size() && result == VK_ERROR_OUT_OF_DEVICE_MEMORY; ++i) {
      memory.memoryTypeIndex = types[i];
      result = vk.AllocateMemory(device, &memory, callbacks, handle);
    }
    return result;
  };
  block.memory = {context, allocate, vk.FreeMemory, memory, action};
  block.heap = context.physical.memory.memoryTypes[memory.memoryTypeIndex].heapIndex;
  block.properties = context.physical.memory.memoryTypes[memory.memoryTypeIndex].propertyFlags;
  context.Check(vk.BindBufferMemory(context.handle, block.buffer, block.memory, 0), action);

  if (maps_) {
    void* mapped;
    context.Check(vk.MapMemory(context.handle, block.memory, 0, VK_WHOLE_SIZE, 0, &mapped), action);
    block.mapped = static_cast<char*>(mapped);
  }
  if (addressable) {
    VkBufferDeviceAddressInfo info{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, block.buffer};
    block.address = vk.GetBufferDeviceAddressKHR(context.handle, &info);
  }
  return block;
}

}  // namespace rvk
