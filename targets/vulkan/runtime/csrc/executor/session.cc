#include "executor/session.h"

#include <algorithm>

namespace rvk {
namespace {

constexpr size_t kKeptReplays = 16;
// The limit on commands in all kept recordings. Each costs the driver memory, and on lavapipe one of the
// 65 530 mappings that a process may have.
constexpr size_t kKeptCommands = 8192;
// Each segment holds the tensors that outlive it, so a long loop on data must not keep them all.
constexpr size_t kKeptSegments = 64;

// Floats are compared by their bits, since 0.0 == -0.0 and NaN != NaN.
bool AreIdentical(const Values& left, const Values& right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [](Number a, Number b) { return a.bits == b.bits; });
}

}  // namespace

size_t Session::Replay::Commands() const {
  size_t commands = twin ? twin->trace.commands.size() : 0;
  for (const auto& segment : segments) commands += segment->trace.commands.size();
  return commands;
}

void Session::Prepare(const rvk_call& call) {
  TakeInputs(call);
  FindReplay(call);
}

void Session::Submit(const rvk_call& call) {
  statistics_.needs_loose_plan = false;
  if (MayQueue(call)) {
    try {
      next_ = segment_ == replay_->twin ? replay_->segments[0] : replay_->twin;
      return next_->Start(false);
    } catch (...) {
      Abandon();
      throw;
    }
  }
  TakeInputs(call);
  inputs_.RequireData(*resources.entries[call.entry].plan);
  // The last outputs lie in memory that this call may free, or overwrite with another input.
  if (segment_) inputs_.OwnDataWithin(outputs_);
  into_.assign(call.into, call.into + call.into_count);
  is_paced_ = call.flags & RVK_PACED;
  Begin(call);
}

bool Session::MayQueue(const rvk_call& call) const {
  return is_running_ && replay_->queued && !next_ && call.flags == RVK_QUEUED &&
         call.entry == statistics_.plan && !call.input_count && !call.into_count;
}

void Session::Begin(const rvk_call& call) {
  replay_ = FindReplay(call);
  times_.clear();
  statistics_.segments = statistics_.dispatches = 0;
  statistics_.plan = replay_->entry - resources.entries.data();
  try {
    const Plan& plan = *replay_->entry->plan;
    const bool may_begin_again = plan.loose_plan && plan.assumes_after_read;
    if (may_begin_again) inputs_.OwnAll();
    replay_->segments[0]->WriteInputs(inputs_.arrays().data());
    if (!may_begin_again) inputs_.Release();
    Start(replay_->segments[0]);
  } catch (...) {
    Abandon();
    throw;
  }
}

// State and outputs are written only in a plan's last segment, so the segments that ran have left no trace.
void Session::BeginAgainLoosely() {
  rvk_call call{};
  call.entry = *replay_->entry->plan->loose_plan;
  call.into = into_.data();
  call.into_count = into_.size();
  call.flags = replay_->timed ? RVK_TIMED : 0;
  Abandon();
  Begin(call);
}

bool Session::Wait(Deadline deadline) try {
  if (!is_running_ && !has_finished_)
    Fail(RVK_ERROR_INPUT, "No call is under way. Start one with rvk_submit.");
  while (is_running_) {
    if (!segment_->Wait(deadline)) return false;
    if (replay_->timed) segment_->AppendTimes(*replay_->entry->plan, times_);
    try {
      segment_->trace.read ? StartNextSegment() : Finish();
    } catch (const FailedAssumption&) {
      statistics_.needs_loose_plan = !replay_->entry->plan->loose_plan;
      if (statistics_.needs_loose_plan) throw;
      BeginAgainLoosely();
    }
    // A loop on data may go on for ever without one wait that is long.
    if (is_running_ && deadline && Clock::now() >= *deadline) return false;
  }
  if (next_) {
    segment_ = std::move(next_);
    is_running_ = true;
  }
  return true;
} catch (...) {
  Abandon();
  throw;
}

void Session::Reset() {
  if (is_running_) Abandon();
  resources.ResetState();
}

const std::vector<rvk_kernel_time>& Session::Times() const {
  if (!has_finished_ || !replay_->timed) {
    Fail(RVK_ERROR_INPUT, "There are no times. First run a call with RVK_TIMED to its end.");
  }
  return times_;
}

Session::Statistics Session::Measure() const {
  Statistics statistics = statistics_;
  for (const auto& replay : replays_) statistics.kept_commands += replay->Commands();
  statistics.arena_bytes = device_arena_.Size();
  for (size_t i = 0; replay_ && i < replay_->segments.size(); ++i) {
    statistics.live_bytes = std::max(statistics.live_bytes, PeakLiveBytes(replay_->segments[i]->lifetimes));
  }
  return statistics;
}

void Session::RefuseIfRunning() const {
  if (is_running_)
    Fail(RVK_ERROR_INPUT, "The session's last call is still under way. Finish it with rvk_wait.");
}

void Session::TakeInputs(const rvk_call& call) {
  RefuseIfRunning();
  // Otherwise a wait after a call that was refused would give the outputs of the call before it.
  has_finished_ = false;
  if (resources.device->context->lost) Check(VK_ERROR_DEVICE_LOST, "reach the device");
  const size_t entries =
      resources.entries.size() - (!resources.entries.empty() && resources.entries.back().plan->is_loose);
  if (call.entry >= entries) {
    Fail(RVK_ERROR_INPUT, "There is no entry point ", call.entry, ": the model has ", entries,
         ". Find one with rvk_model_find_entry.");
  }
  if (call.flags & ~uint32_t{RVK_TIMED | RVK_PACED | RVK_QUEUED}) {
    Fail(RVK_ERROR_INPUT, "The call has the unknown flags ", call.flags,
         ". Zero the fields that you do not use.");
  }
  const Plan& plan = *resources.entries[call.entry].plan;
  if (call.flags & RVK_QUEUED && (call.flags != RVK_QUEUED || !plan.inputs.empty() || call.into_count)) {
    Fail(RVK_ERROR_INPUT, "A queued call has no inputs, no `into` and no other flag. Leave RVK_QUEUED out.");
  }
  if ((call.input_count && !call.inputs) || (call.into_count && !call.into)) {
    Fail(RVK_ERROR_INPUT, "The call counts arrays or tensors, but points to none. Pass them.");
  }
  if (call.into_count && call.into_count != plan.outputs.size()) {
    Fail(RVK_ERROR_INPUT, "The model has ", plan.outputs.size(), " outputs, but `into` has ", call.into_count,
         " places. Give each output one, which may be NULL.");
  }
  inputs_.Take(plan, call);
}

// All that a recording depends on. A replay holds its tensors, so no other can take their addresses.
void Session::MakeKey(const rvk_call& call) {
  const Plan& plan = *resources.entries[call.entry].plan;
  key_.assign({int64_t(call.entry), call.flags & (RVK_TIMED | RVK_QUEUED)});
  inputs_.AppendKey(plan, key_);
  for (size_t i = 0; i < plan.outputs.size(); ++i)
    key_.push_back(call.into_count ? Identity(call.into[i]) : 0);
}

BoundTensors Session::BindTensors(const rvk_call& call) const {
  const Plan& plan = *resources.entries[call.entry].plan;
  auto tensor_of = [&](const rvk_tensor* handle) {
    if (handle && handle->tensor->device != resources.device) {
      Fail(RVK_ERROR_INPUT, "A tensor is on another device than the model, or on a lost one. Make it again.");
    }
    return handle ? handle->tensor : nullptr;
  };
  BoundTensors bound;
  for (const rvk_array& input : inputs_.arrays()) bound.inputs.push_back(tensor_of(input.tensor));
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const auto tensor = tensor_of(call.into_count ? call.into[i] : nullptr);
    if (tensor && !plan.outputs[i].buffer) {
      Fail(RVK_ERROR_INPUT, "The output '", plan.outputs[i].name, "' stays on the host. Give it no tensor.");
    }
    if (tensor && std::count(bound.outputs.begin(), bound.outputs.end(), tensor)) {
      Fail(RVK_ERROR_INPUT, "The tensor for '", plan.outputs[i].name,
           "' is also another output. Pass a new one.");
    }
    bound.outputs.push_back(tensor);
  }
  return bound;
}

std::shared_ptr<Session::Replay> Session::FindReplay(const rvk_call& call) {
  MakeKey(call);
  auto known =
      std::find_if(replays_.begin(), replays_.end(), [&](const auto& replay) { return replay->key == key_; });
  if (known != replays_.end()) {
    replays_.splice(replays_.begin(), replays_, known);
    return *known;
  }
  try {
    return NewReplay(call, call.entry);
  } catch (const FailedAssumption& usual) {
    const std::optional<size_t> loose = resources.entries[call.entry].plan->loose_plan;
    statistics_.needs_loose_plan = !loose;
    if (!loose) throw;
    try {
      return NewReplay(call, *loose);
    } catch (const FailedAssumption&) {
      throw;
    } catch (const Error& error) {
      if (error.status != RVK_ERROR_INPUT) throw;
      Fail(RVK_ERROR_INPUT, usual.what(),
           " Those sizes need not be equal, but these do not fit: ", error.what());
    }
  }
}

std::shared_ptr<Session::Replay> Session::NewReplay(const rvk_call& call, size_t plan) {
  const Resources::Entry& entry = resources.Ready(plan);
  const bool timed = call.flags & RVK_TIMED, queued = call.flags & RVK_QUEUED;
  auto replay = std::make_shared<Replay>(Replay{key_, &entry, BindTensors(call), timed, queued, {}, {}});
  Tracer tracer(*entry.plan, entry.fitting, inputs_.arrays().data());
  // The inputs' shapes may be those of the last run's outputs, which go now.
  inputs_.OwnShapes();
  Abandon();
  if (queued) replay->twin = Record(*replay, tracer, nullptr, {});
  replay->segments.push_back(Record(*replay, std::move(tracer), nullptr, {}));
  if (queued && replay->twin->trace.read) {
    Fail(RVK_ERROR_INPUT, "The host must read this model's data while it runs. Leave RVK_QUEUED out.");
  }
  replays_.push_front(replay);
  ForgetOldReplays();
  return replay;
}

std::shared_ptr<Segment> Session::Record(const Replay& replay, Tracer tracer, const Segment* last,
                                         Values found) {
  auto lay_out = [this](const auto&... arguments) { return LayOut(arguments...); };
  ++statistics_.recordings;
  auto recording = spare_ && !replay.timed ? std::move(spare_) : resources.device->NewRecording(replay.timed);
  return std::make_shared<Segment>(
      Segment::Setting{resources, *replay.entry, replay.bound, recording, lay_out, replay.queued},
      std::move(tracer), last, std::move(found));
}

void Session::Recycle(std::shared_ptr<Segment> segment) {
  // A large one would hold much of the driver's memory for no use.
  if (segment.use_count() > 1 || segment->recording()->timed() ||
      segment->trace.commands.size() > kKeptCommands)
    return;
  segment->recording()->Clear();
  spare_ = segment->recording();
}

std::vector<Buffer> Session::LayOut(const std::vector<Lifetime>& tensors, bool staging, uint64_t beside) {
  Device& device = *resources.device;
  Arena& arena = staging ? staging_arena_ : device_arena_;
  const Layout layout = Place(tensors, device.LargestAllocation());
  RequireRoom(device.info(), SaturatingSum(layout.Size(), beside));
  if (!arena.Holds(layout)) {
    // The old arena's recordings go first, so that two arenas are never held.
    replays_.clear();
    arena.Grow(device, layout);
  }
  std::vector<Buffer> buffers;
  for (size_t i = 0; i < tensors.size(); ++i)
    buffers.push_back(arena.View(layout.places[i], tensors[i].size));
  return buffers;
}

void Session::Start(std::shared_ptr<Segment> segment) {
  segment_ = std::move(segment);
  is_running_ = true;
  ++statistics_.segments;
  statistics_.dispatches += segment_->trace.commands.size();
  segment_->Start(is_paced_);
}

void Session::StartNextSegment() {
  auto& kept = replay_->segments;
  const size_t position = statistics_.segments;
  Values found = segment_->ReadNumbers();
  if (position < kept.size() && AreIdentical(kept[position]->found, found)) return Start(kept[position]);
  while (position < kept.size()) {
    auto stale = std::move(kept.back());
    kept.pop_back();
    Recycle(std::move(stale));
  }
  auto next = Record(*replay_, segment_->tracer, segment_.get(), std::move(found));
  if (position < kKeptSegments) kept.push_back(next);
  ForgetOldReplays();
  Start(std::move(next));
}

void Session::Finish() {
  const Plan& plan = *replay_->entry->plan;
  outputs_.clear();
  // A model without outputs still gives a pointer.
  outputs_.reserve(plan.outputs.size() + 1);
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    const Shape& shape = segment_->trace.outputs[i].shape;
    outputs_.push_back({plan.outputs[i].dtype, shape.size(), shape.data(), segment_->OutputData(i),
                        into_.empty() ? nullptr : into_[i]});
  }
  is_running_ = false;
  has_finished_ = true;
}

void Session::Abandon() {
  if (segment_) segment_->Abandon();
  if (next_) next_->Abandon();
  segment_.reset();
  next_.reset();
  replay_.reset();
  is_running_ = false;
}

void Session::ForgetOldReplays() {
  size_t commands = 0;
  for (const auto& replay : replays_) commands += replay->Commands();
  while (replays_.size() > kKeptReplays || (replays_.size() > 1 && commands > kKeptCommands)) {
    commands -= replays_.back()->Commands();
    std::shared_ptr<Segment> first = replays_.back()->segments[0];
    replays_.pop_back();
    Recycle(std::move(first));
  }
}

}  // namespace rvk
