#include "executor/resources.h"

namespace rvk {
namespace {

// A lower bound on the tensors that every run of a plan needs, whatever its inputs.
uint64_t LeastTensorBytes(const Plan& plan) {
  uint64_t least = 0;
  for (const Port& port : plan.inputs) {
    Shape shape;
    for (const Expr& size : port.shape) shape.push_back(size.IsConstant() ? size.constant.bits : 0);
    least = SaturatingSum(least, ByteSize(port.dtype, shape));
  }
  for (const Step& step : plan.steps) {
    const auto* allocate = step.As<step::Allocate>();
    if (allocate && allocate->size.IsConstant()) {
      least = std::max<uint64_t>(least, std::clamp<double>(allocate->size.constant.AsFloat(), 0, kMostBytes));
    }
  }
  return least;
}

}  // namespace

Fitting KernelsThatFit(const Plan& plan, const DeviceInfo& device) {
  Fitting fitting;
  for (const Kernel& kernel : plan.kernels) fitting.push_back(!Misfit(kernel, device));
  return fitting;
}

Resources::Resources(const ModelFile& file, std::shared_ptr<Device> opened, const char* cache_folder)
    : device(std::move(opened)), plans_(file.plans) {
  if (cache_folder) cache_folder_ = cache_folder;
  for (const Plan& plan : *plans_) {
    entries.push_back({&plan, KernelsThatFit(plan, device->info()), {}, {}, {}, false});
    for (const Weight& weight : plan.weights) weights[weight.blob];
    for (const State& state : plan.state) state_[state.name].first = &state;
  }
  RequireLeastRoom(file);
  std::vector<Entry*> usual;
  for (Entry& entry : entries) {
    if (!entry.plan->is_loose) usual.push_back(&entry);
  }
  std::future<void> pipelines = StartPipelines(usual);
  Upload(file);
  pipelines.get();
  for (auto& [name, state] : state_) state.second = device->Allocate(state.first->size);
  ResetState();
  for (Entry& entry : entries) {
    for (const Weight& weight : entry.plan->weights) entry.weights.push_back(weights[weight.blob]);
    for (const State& state : entry.plan->state) entry.state.push_back(state_[state.name].second);
  }
}

void Resources::RequireLeastRoom(const ModelFile& file) {
  for (const auto& [blob, buffer] : weights) weight_bytes += file.blobs[blob].size;
  for (const auto& [name, state] : state_) state_bytes = SaturatingSum(state_bytes, state.first->size);
  for (const Plan& plan : *plans_)
    RequireRoom(device->info(), weight_bytes + state_bytes + LeastTensorBytes(plan));
}

const Resources::Entry& Resources::Ready(size_t entry) {
  if (!entries[entry].is_ready) StartPipelines({&entries[entry]}).get();
  return entries[entry];
}

std::future<void> Resources::StartPipelines(const std::vector<Entry*>& wanted) {
  std::vector<std::shared_ptr<const Kernel>> kernels;
  std::vector<PipelinePtr*> places;
  for (Entry* entry : wanted) {
    entry->pipelines.resize(entry->plan->kernels.size());
    for (size_t index : DispatchedKernels(entry->plan->steps, &entry->fitting)) {
      CheckFits(entry->plan->kernels[index], device->info());
      kernels.emplace_back(plans_, &entry->plan->kernels[index]);
      places.push_back(&entry->pipelines[index]);
    }
  }
  return std::async(std::launch::async | std::launch::deferred, [this, wanted, kernels, places] {
    const char* cache_folder = cache_folder_ ? cache_folder_->c_str() : nullptr;
    const std::vector<PipelinePtr> built = PipelineCache(device->context, cache_folder).Build(kernels);
    for (size_t i = 0; i < built.size(); ++i) *places[i] = built[i];
    for (Entry* entry : wanted) entry->is_ready = true;
  });
}

void Resources::Upload(const ModelFile& file) {
  for (auto& weight : weights) {
    const Buffer& buffer = weight.second = device->Allocate(file.blobs[weight.first].size);
    uint64_t done = 0;
    file.ReadBlob(weight.first, [&](std::string_view part) {
      device->Write(part.data(), buffer.View(done, part.size()));
      done += part.size();
    });
  }
}

void Resources::ResetState() {
  if (state_.empty()) return;
  const auto recording = device->NewRecording(false);
  for (const auto& [name, state] : state_) {
    const std::optional<size_t> initial = state.first->initial;
    initial ? recording->Copy(weights[*initial], state.second) : recording->Fill(state.second, 0);
  }
  recording->Run();
}

void Resources::TakeState(const Resources& other) {
  if (state_.empty()) return;
  const auto recording = device->NewRecording(false);
  for (const auto& [name, state] : state_) {
    const auto found = other.state_.find(name);
    if (found != other.state_.end()) recording->Copy(found->second.second, state.second);
  }
  recording->Run();
}

}  // namespace rvk
