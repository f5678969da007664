// Commands recorded once, with barriers at their hazards, and run any number of times.
#pragma once

#include "device/hazards.h"
#include "device/pipeline.h"

namespace rvk {

// Keeps its buffers and pipelines alive. One thread at a time may use it.
class Recording {
 public:
  // A timed recording runs its dispatches one after another, and measures each.
  Recording(std::shared_ptr<Context> context, std::shared_ptr<Allocator> host_memory, bool timed);
  ~Recording() { Abandon(); }

  void Dispatch(std::shared_ptr<const Pipeline> pipeline, Launch launch);
  void Copy(const Buffer& from, const Buffer& to);
  void Fill(const Buffer& buffer, uint32_t word);
  // Ends the commands. `Start` does it too.
  void Close();
  // Drops the commands and what they hold, and keeps the driver's objects for the next ones. Making those is
  // most of what a recording costs. The pipelines that it has used must outlive it.
  void Clear();

  // Queues the submits, or with `paced` only the first few. No run may be under way.
  void Start(bool paced);
  // Queues the others in turn. Gives false if the deadline comes before the run's end.
  bool Wait(Deadline deadline);
  void Run();
  // Waits for the submits in flight, and drops the rest of the run.
  void Abandon();
  // Device seconds of each dispatch in the last run.
  std::vector<double> Times() const;

  size_t commands() const { return commands_; }
  size_t barriers() const { return barriers_; }
  size_t submits() const { return used_submits_; }
  bool timed() const { return timed_; }

 private:
  // Drivers reset a GPU that one submit keeps busy for seconds, so a recording has several.
  struct Submit {
    VkCommandBuffer commands;
    Owned<VkFence> fence;
  };

  // Returns the command buffer for a command with these accesses and this much work.
  VkCommandBuffer Prepare(const std::vector<Access>& accesses, double work);
  void Barrier(VkPipelineStageFlags stages, VkAccessFlags accesses);
  void OpenSubmit();
  void CloseSubmit();
  void Queue();
  VkDescriptorSet TakeSet(const Pipeline& pipeline, size_t bindings);
  VkDescriptorSet Describe(const Pipeline& pipeline, const std::vector<Buffer>& buffers);
  void Timestamp();

  std::shared_ptr<Context> context_;
  std::shared_ptr<Allocator> host_memory_;
  const bool timed_;
  std::vector<Buffer> buffers_;
  std::vector<std::shared_ptr<const Pipeline>> pipelines_;
  Owned<VkCommandPool> command_pool_;
  std::vector<Owned<VkDescriptorPool>> descriptor_pools_;
  // By the pipeline and each buffer's block, offset and size, since a loop binds the same again and again.
  std::map<std::vector<uint64_t>, VkDescriptorSet> descriptor_sets_;
  // By their count of bindings, since any two such layouts are alike: all the sets, and how many are in use.
  std::map<size_t, std::pair<std::vector<VkDescriptorSet>, size_t>> allocated_sets_;
  std::vector<Owned<VkQueryPool>> query_pools_;
  std::vector<Submit> submits_;
  size_t used_submits_ = 0;
  Hazards hazards_;
  bool open_ = false;
  double open_work_ = 0;
  size_t free_descriptors_ = 0, timestamps_ = 0, commands_ = 0, barriers_ = 0;
  // The run under way has queued and retired so many submits, and keeps at most `ahead_` in flight.
  size_t queued_ = 0, retired_ = 0, ahead_ = 0;
};

}  // namespace rvk
