#include "device/recording.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace rvk {
namespace {

constexpr VkPipelineStageFlags kStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
constexpr size_t kDescriptorsPerPool = 256;
constexpr uint32_t kQueriesPerPool = 256;
// Two submits in flight keep the device busy, and leave little to finish after an interrupt.
constexpr size_t kPacedSubmits = 2;

using Grid = std::array<uint32_t, 3>;

// Calls `visit` with the first workgroup and the size of each piece of `grid`.
template <typename Visit>
void ForEachPiece(Grid grid, Grid step, Visit visit) {
  Grid first;
  auto size = [&](int axis) { return std::min(step[axis], grid[axis] - first[axis]); };
  for (first[2] = 0; first[2] < grid[2]; first[2] += step[2]) {
    for (first[1] = 0; first[1] < grid[1]; first[1] += step[1]) {
      for (first[0] = 0; first[0] < grid[0]; first[0] += step[0]) {
        visit(first, Grid{size(0), size(1), size(2)});
      }
    }
  }
}

// A piece of at most `workgroups`, or else of one. It spans the earlier axes before it grows along the later.
Grid LargestPiece(Grid grid, double workgroups) {
  for (uint32_t& size : grid) {
    size = static_cast<uint32_t>(std::clamp<double>(workgroups, 1, size));
    workgroups /= size;
  }
  return grid;
}

}  // namespace

Recording::Recording(std::shared_ptr<Context> context, std::shared_ptr<Allocator> host_memory, bool timed)
    : context_(std::move(context)), host_memory_(std::move(host_memory)), timed_(timed) {
  if (timed && context_->physical.timestamp_bits == 0) {
    Fail(RVK_ERROR_UNSUPPORTED, "This device has no timestamp queries. Time whole runs instead.");
  }
  VkCommandPoolCreateInfo info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
  info.queueFamilyIndex = context_->physical.queue_family;
  command_pool_ = {*context_, vk.CreateCommandPool, vk.DestroyCommandPool, info, "record commands"};
}

void Recording::Dispatch(std::shared_ptr<const Pipeline> pipeline, Launch launch) {
  if (launch.Empty()) {
    if (timed_) Prepare({}, 0), Timestamp(), Timestamp();
    return;
  }
  const Kernel& kernel = *pipeline->kernel;
  std::vector<Access> accesses;
  accesses.reserve(launch.tensors.size());
  for (size_t i = 0; i < launch.tensors.size(); ++i) {
    accesses.emplace_back(launch.tensors[i], kernel.bindings[i].writes);
  }
  if (kernel.arguments_in_buffer) {
    launch.tensors.push_back(host_memory_->Allocate(launch.arguments.size()));
    launch.tensors.back().WriteMapped(launch.arguments.data());
  }
  std::vector<uint64_t> key{reinterpret_cast<uintptr_t>(pipeline.get())};
  key.reserve(1 + 3 * launch.tensors.size());
  for (const Buffer& tensor : launch.tensors) {
    key.insert(key.end(), {reinterpret_cast<uintptr_t>(tensor.block.get()), tensor.offset, tensor.size});
  }
  VkDescriptorSet& set = descriptor_sets_[std::move(key)];
  if (!set) set = Describe(*pipeline, launch.tensors);
  buffers_.insert(buffers_.end(), launch.tensors.begin(), launch.tensors.end());
  pipelines_.push_back(pipeline);

  // The kernel adds an origin itself only where the grid passes what a device must launch.
  const double affordable = context_->options.submit_work / launch.workgroup_work;
  bool is_first = true;
  ForEachPiece(launch.grid, {kGuaranteedGrid, kGuaranteedGrid, kGuaranteedGrid}, [&](Grid origin, Grid grid) {
    if (kernel.takes_grid_origin) std::memcpy(launch.arguments.data(), origin.data(), sizeof(origin));
    ForEachPiece(grid, LargestPiece(grid, affordable), [&](Grid base, Grid piece) {
      VkCommandBuffer commands = Prepare(accesses, launch.workgroup_work * piece[0] * piece[1] * piece[2]);
      if (std::exchange(is_first, false) && timed_) Timestamp();
      vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->handle);
      vk.CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->layout, 0, 1, &set, 0,
                               nullptr);
      if (pipeline->push_constant_bytes) {
        vk.CmdPushConstants(commands, pipeline->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                            pipeline->push_constant_bytes, launch.arguments.data());
      }
      vk.CmdDispatchBase(commands, base[0], base[1], base[2], piece[0], piece[1], piece[2]);
    });
  });
  if (timed_) Timestamp();
}

void Recording::Copy(const Buffer& from, const Buffer& to) {
  if (from.size != to.size)
    Fail(RVK_ERROR_INPUT, "Cannot copy ", from.size, " bytes to a buffer of ", to.size, ".");
  if (from.size == 0) return;
  VkBufferCopy region{from.offset, to.offset, from.size};
  vk.CmdCopyBuffer(Prepare({{from, false}, {to, true}}, from.size), from.block->buffer, to.block->buffer, 1,
                   &region);
  buffers_.insert(buffers_.end(), {from, to});
}

void Recording::Fill(const Buffer& buffer, uint32_t word) {
  vk.CmdFillBuffer(Prepare({{buffer, true}}, buffer.size), buffer.block->buffer, buffer.offset,
                   buffer.BoundSize(), word);
  buffers_.push_back(buffer);
}

VkCommandBuffer Recording::Prepare(const std::vector<Access>& accesses, double work) {
  if (open_ && open_work_ + work > context_->options.submit_work) CloseSubmit();
  if (!open_) {
    OpenSubmit();
  } else if (timed_ || hazards_.NeedBarrier(accesses)) {
    Barrier(kStages, kReads | kWrites);
    ++barriers_;
  }
  hazards_.Add(accesses);
  open_work_ += work;
  ++commands_;
  return submits_[used_submits_ - 1].commands;
}

void Recording::Barrier(VkPipelineStageFlags stages, VkAccessFlags accesses) {
  VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, accesses};
  vk.CmdPipelineBarrier(submits_[used_submits_ - 1].commands, kStages, stages, 0, 1, &barrier, 0, nullptr, 0,
                        nullptr);
  hazards_.Clear();
}

void Recording::OpenSubmit() {
  if (used_submits_ == submits_.size()) {
    Submit submit;
    VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, command_pool_,
                                     VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    context_->Check(vk.AllocateCommandBuffers(context_->handle, &info, &submit.commands), "record commands");
    submit.fence = {*context_, vk.CreateFence, vk.DestroyFence,
                    VkFenceCreateInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO}, "record commands"};
    submits_.push_back(std::move(submit));
  }
  VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  context_->Check(vk.BeginCommandBuffer(submits_[used_submits_].commands, &begin), "record commands");
  ++used_submits_;
  open_ = true;
  open_work_ = 0;
}

void Recording::CloseSubmit() {
  // Orders this submit before the host and before every later one, which then starts without hazards.
  Barrier(kStages | VK_PIPELINE_STAGE_HOST_BIT, kReads | kWrites | VK_ACCESS_HOST_READ_BIT);
  open_ = false;
  context_->Check(vk.EndCommandBuffer(submits_[used_submits_ - 1].commands), "record commands");
}

// Descriptor sets, not push descriptors, because some devices lack those.
VkDescriptorSet Recording::TakeSet(const Pipeline& pipeline, size_t bindings) {
  auto& [sets, used] = allocated_sets_[bindings];
  if (used < sets.size()) return sets[used++];
  const size_t needed = std::max<size_t>(bindings, 1);
  if (free_descriptors_ < needed) {
    const uint32_t count = std::max(kDescriptorsPerPool, needed);
    VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, count};
    VkDescriptorPoolCreateInfo info{
        VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, nullptr, 0, count, 1, &size};
    descriptor_pools_.emplace_back(*context_, vk.CreateDescriptorPool, vk.DestroyDescriptorPool, info,
                                   "bind tensors");
    free_descriptors_ = count;
  }
  free_descriptors_ -= needed;
  VkDescriptorSetLayout layout = pipeline.set_layout;
  VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                   descriptor_pools_.back(), 1, &layout};
  VkDescriptorSet set;
  context_->Check(vk.AllocateDescriptorSets(context_->handle, &info, &set), "bind tensors");
  sets.push_back(set);
  return sets[used++];
}

VkDescriptorSet Recording::Describe(const Pipeline& pipeline, const std::vector<Buffer>& buffers) {
  const VkDescriptorSet set = TakeSet(pipeline, buffers.size());
  std::vector<VkDescriptorBufferInfo> ranges(buffers.size());
  std::vector<VkWriteDescriptorSet> writes;
  writes.reserve(buffers.size());
  for (uint32_t slot = 0; slot < buffers.size(); ++slot) {
    ranges[slot] = {buffers[slot].block->buffer, buffers[slot].offset, buffers[slot].BoundSize()};
    writes.push_back({VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET, nullptr, set, slot, 0, 1,
                      VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, nullptr, &ranges[slot]});
  }
  vk.UpdateDescriptorSets(context_->handle, writes.size(), writes.data(), 0, nullptr);
  return set;
}

void Recording::Timestamp() {
  const uint32_t query = timestamps_ % kQueriesPerPool;
  VkCommandBuffer commands = submits_[used_submits_ - 1].commands;
  if (query == 0) {
    VkQueryPoolCreateInfo info{VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0, VK_QUERY_TYPE_TIMESTAMP,
                               kQueriesPerPool};
    query_pools_.emplace_back(*context_, vk.CreateQueryPool, vk.DestroyQueryPool, info, "time kernels");
    vk.CmdResetQueryPool(commands, query_pools_.back(), 0, kQueriesPerPool);
  }
  vk.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, query_pools_.back(), query);
  ++timestamps_;
}

void Recording::Close() {
  if (open_) CloseSubmit();
}

void Recording::Clear() {
  Abandon();
  context_->Check(vk.ResetCommandPool(context_->handle, command_pool_, 0), "record commands");
  buffers_.clear();
  pipelines_.clear();
  descriptor_sets_.clear();
  for (auto& [bindings, sets] : allocated_sets_) sets.second = 0;
  query_pools_.clear();
  hazards_.Clear();
  open_ = false;
  used_submits_ = timestamps_ = commands_ = barriers_ = 0;
}

void Recording::Start(bool paced) {
  Close();
  queued_ = retired_ = 0;
  ahead_ = paced ? kPacedSubmits : used_submits_;
  Queue();
}

void Recording::Queue() {
  for (; queued_ < std::min(retired_ + ahead_, used_submits_); ++queued_) {
    VkFence fence = submits_[queued_].fence;
    context_->Check(vk.ResetFences(context_->handle, 1, &fence), "submit work");
    context_->Submit(submits_[queued_].commands, fence);
  }
}

bool Recording::Wait(Deadline deadline) {
  while (retired_ < queued_) {
    if (!context_->Wait(submits_[retired_].fence, deadline)) return false;
    ++retired_;
    Queue();
  }
  return true;
}

void Recording::Run() try {
  Start(false);
  Wait(std::nullopt);
} catch (...) {
  Abandon();
  throw;
}

void Recording::Abandon() {
  for (; retired_ < queued_ && !IsForked(); ++retired_) {
    VkFence fence = submits_[retired_].fence;
    vk.WaitForFences(context_->handle, 1, &fence, VK_TRUE, UINT64_MAX);
  }
}

std::vector<double> Recording::Times() const {
  std::vector<uint64_t> ticks(timestamps_);
  for (size_t first = 0; first < timestamps_; first += kQueriesPerPool) {
    const uint32_t count = std::min<size_t>(kQueriesPerPool, timestamps_ - first);
    context_->Check(vk.GetQueryPoolResults(context_->handle, query_pools_[first / kQueriesPerPool], 0, count,
                                           count * sizeof(uint64_t), &ticks[first], sizeof(uint64_t),
                                           VK_QUERY_RESULT_64_BIT),
                    "read kernel times");
  }
  const PhysicalDevice& physical = context_->physical;
  std::vector<double> seconds;
  for (size_t i = 0; i + 1 < timestamps_; i += 2) {
    uint64_t elapsed = (ticks[i + 1] - ticks[i]) & (UINT64_MAX >> (64 - physical.timestamp_bits));
    seconds.push_back(elapsed * 1e-9 * physical.properties.properties.limits.timestampPeriod);
  }
  return seconds;
}

}  // namespace rvk
