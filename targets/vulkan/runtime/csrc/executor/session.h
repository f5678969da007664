// Runs a model on a device: records each call once for its sizes and scalars, and then replays it.
#pragma once

#include <list>

#include "executor/call_inputs.h"
#include "executor/segment.h"

namespace rvk {

// One thread at a time may use it. Its recordings share one arena, which no other session touches.
class Session {
 public:
  // What tests and tools may know.
  struct Statistics {
    // Over the session's life.
    size_t recordings = 0;
    // Of the last run.
    size_t segments = 0, dispatches = 0;
    // The position of the plan that ran.
    size_t plan = 0;
    // Whether it was refused for an assumption, with no loose plan to take it.
    bool needs_loose_plan = false;
    // Now.
    size_t kept_commands = 0;
    uint64_t arena_bytes = 0, live_bytes = 0;
  };

  Session(const ModelFile& file, std::shared_ptr<Device> device, const char* cache_folder)
      : resources(file, std::move(device), cache_folder) {}

  void Prepare(const rvk_call& call);
  void Submit(const rvk_call& call);
  // Gives false if the deadline comes before the run's end.
  bool Wait(Deadline deadline);
  void Reset();
  void RefuseIfRunning() const;

  const rvk_array* outputs() const { return outputs_.data(); }
  const std::vector<rvk_kernel_time>& Times() const;
  Statistics Measure() const;

  Resources resources;

 private:
  // The segments that a call took in its last run, up to a limit.
  struct Replay {
    std::vector<int64_t> key;
    const Resources::Entry* entry;
    BoundTensors bound;
    bool timed, queued;
    std::vector<std::shared_ptr<Segment>> segments;
    // A queued call's one segment again, since commands cannot be submitted while they run.
    std::shared_ptr<Segment> twin;

    size_t Commands() const;
  };

  bool MayQueue(const rvk_call& call) const;
  void Begin(const rvk_call& call);
  void BeginAgainLoosely();
  void TakeInputs(const rvk_call& call);
  void MakeKey(const rvk_call& call);
  BoundTensors BindTensors(const rvk_call& call) const;
  std::shared_ptr<Replay> FindReplay(const rvk_call& call);
  std::shared_ptr<Replay> NewReplay(const rvk_call& call, size_t plan);
  std::shared_ptr<Segment> Record(const Replay& replay, Tracer tracer, const Segment* last, Values found);
  std::vector<Buffer> LayOut(const std::vector<Lifetime>& tensors, bool staging, uint64_t beside);
  void Start(std::shared_ptr<Segment> segment);
  void StartNextSegment();
  void Finish();
  void Abandon();
  void ForgetOldReplays();
  void Recycle(std::shared_ptr<Segment> segment);

  // The most recently used first.
  std::list<std::shared_ptr<Replay>> replays_;
  Arena device_arena_{false}, staging_arena_{true};
  // An empty recording, whose driver objects the next segment takes.
  std::shared_ptr<Recording> spare_;
  Statistics statistics_;

  // The call under way, or the last. These vectors are members so that a warm call allocates nothing.
  std::shared_ptr<Replay> replay_;
  // The segment that runs, and the one that is queued behind it.
  std::shared_ptr<Segment> segment_, next_;
  bool is_running_ = false, has_finished_ = false, is_paced_ = false;
  CallInputs inputs_;
  std::vector<rvk_array> outputs_;
  std::vector<rvk_tensor*> into_;
  std::vector<int64_t> key_;
  std::vector<rvk_kernel_time> times_;
};

}  // namespace rvk
