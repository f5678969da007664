#include "executor/trace.h"

#include <algorithm>
#include <map>

#include "executor/inputs.h"
#include "support/error.h"

namespace rvk {
namespace {

// Each command costs the host and the driver memory. The steps bound a loop that records nothing.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr size_t kMostCommands = 1 << 10, kMostSteps = 1 << 12;
#else
constexpr size_t kMostCommands = 1 << 22, kMostSteps = 1 << 27;
#endif

using Tensor = Trace::Tensor;

}  // namespace

// Follows the steps of one segment, and moves the tracer along.
class Tracer::Segment {
 public:
  explicit Segment(Tracer& tracer)
      : plan_(*tracer.plan_),
        fitting_(*tracer.fitting_),
        frames_(tracer.frames_),
        values_(tracer.values_),
        views_(tracer.views_) {}

  size_t AddTensor(Tensor::Origin origin, size_t index, uint64_t size, std::optional<size_t> input = {}) {
    trace_.tensors.push_back({origin, index, size, false, origin == Tensor::kInput ? index : input});
    names_.push_back(0);
    return trace_.tensors.size() - 1;
  }

  void Name(BufferId buffer, std::optional<View> view) {
    if (views_[buffer]) --names_[views_[buffer]->tensor];
    if (view) ++names_[view->tensor];
    views_[buffer] = view;
  }

  void NameNew(BufferId buffer, Tensor::Origin origin, size_t index, uint64_t size) {
    Name(buffer, View{AddTensor(origin, index, size), 0, size});
  }

  Trace Follow() {
    for (size_t steps = 0; !frames_.empty() && !trace_.read; ++steps) {
      if (steps > kMostSteps || trace_.commands.size() > kMostCommands) {
        Fail(RVK_ERROR_UNSUPPORTED, "With these inputs the model's loops pass ", kMostCommands,
             " dispatches or ", kMostSteps, " steps. Pass shorter sequences.");
      }
      Frame& frame = frames_.back();
      if (frame.next < frame.steps->size()) {
        std::visit([this](const auto& step) { Do(step); }, (*frame.steps)[frame.next++].action);
      } else if (frame.loop && ++frame.count < frame.stop) {
        frame.next = 0;
        values_[frame.loop->name] = Number::Integer(frame.count);
      } else {
        frames_.pop_back();
      }
    }
    trace_.read ? KeepWhatIsNeededLater() : FindOutputs();
    return std::move(trace_);
  }

 private:
  void Do(const step::Let& let) { values_[let.name] = let.value.Evaluate(values_); }

  void Do(const step::Require& require) {
    const Number left = require.left.Evaluate(values_), right = require.right.Evaluate(values_);
    if (left == right) return;
    const Names& names = plan_.value_names;
    if (require.message.empty()) {
      Fail(RVK_ERROR_INPUT, "The model needs ", require.left.Format(names), " to equal ",
           require.right.Format(names), ", but with these inputs they are ", left.ToText(), " and ",
           right.ToText(), ". Change the inputs' shapes.");
    }
    // A user knows only the names that the inputs define.
    std::set<Slot> slots;
    require.left.CollectSlots(slots);
    std::set<std::string> sizes;
    for (Slot slot : slots) {
      if (slot < plan_.given_values) sizes.insert(names[slot] + " is " + values_[slot].ToText());
    }
    const std::string message =
        require.message + (sizes.empty() ? "" : " Here " + Join(sizes, " and ") + ".");
    if (require.is_assumption) throw FailedAssumption(message);
    Fail(RVK_ERROR_INPUT, message);
  }

  // In a loop, a step takes the tensor of an earlier iteration again once no name stands for that.
  void Do(const step::Allocate& allocate) {
    const uint64_t size = Bytes(allocate.size);
    Name(allocate.buffer, std::nullopt);
    std::vector<size_t>& made = made_[&allocate];
    auto spare = std::find_if(made.begin(), made.end(), [&](size_t tensor) { return names_[tensor] == 0; });
    if (spare == made.end()) spare = made.insert(spare, AddTensor(Tensor::kAllocated, 0, 0));
    trace_.tensors[*spare].size = std::max(trace_.tensors[*spare].size, size);
    Name(allocate.buffer, View{*spare, 0, size});
  }

  void Do(const step::Flag& flag) {
    std::vector<size_t>& made = made_[&flag];
    if (made.empty()) {
      made.push_back(AddTensor(Tensor::kFlag, trace_.flags.size(), sizeof(int32_t)));
      trace_.flags.push_back(&flag);
    }
    Name(flag.buffer, View{made[0], 0, sizeof(int32_t)});
  }

  void Do(const step::Alias& alias) {
    const uint64_t offset = alias.offset ? Bytes(*alias.offset) : 0, whole = ViewOf(alias.buffer).size;
    Name(alias.name,
         Part(alias.buffer, offset, alias.size ? Bytes(*alias.size) : whole - std::min(offset, whole)));
  }

  void Do(const step::Copy& copy) {
    const uint64_t size = Bytes(copy.size);
    const View from = Part(copy.source, 0, size), to = Part(copy.destination, 0, size);
    if (from.tensor == to.tensor && from.offset < to.offset + size && to.offset < from.offset + size) {
      if (from.offset == to.offset) return;
      Refuse("copies onto the bytes that it reads in", copy.source);
    }
    trace_.commands.push_back({nullptr, {from, to}, {}});
  }

  void Do(const step::Read& read) {
    trace_.read = &read;
    trace_.read_view = Part(read.buffer, 0, read.names.size() * DtypeSize(read.dtype));
  }

  void Do(const step::Dispatch& dispatch) {
    Trace::Command command{&dispatch, {}, {}};
    command.views.reserve(dispatch.buffers.size());
    command.numbers.reserve(dispatch.numbers.size());
    for (BufferId buffer : dispatch.buffers) {
      command.views.push_back(ViewOf(buffer));
      if (command.views.back().offset % kAlignment)
        Refuse("binds, at an offset that is not aligned,", buffer);
    }
    for (const Expr& number : dispatch.numbers) command.numbers.push_back(number.Evaluate(values_));
    if (dispatch.carries_over) command.carried_over = views_[*dispatch.carries_over];
    trace_.commands.push_back(std::move(command));
  }

  void Do(const step::Loop& loop) {
    const int64_t start = loop.start.Evaluate(values_).AsInteger(),
                  stop = loop.stop.Evaluate(values_).AsInteger();
    if (start >= stop) return;
    values_[loop.name] = Number::Integer(start);
    frames_.push_back({&loop.body, 0, &loop, start, stop});
  }

  void Do(const step::Break&) {
    while (!frames_.back().loop) frames_.pop_back();
    frames_.pop_back();
  }

  void Do(const step::Branch& branch) {
    frames_.push_back({branch.condition.Evaluate(values_).IsTrue() ? &branch.body : &branch.otherwise});
  }

  void Do(const step::Prefer& prefer) { frames_.push_back({&Chosen(prefer, fitting_)}); }

  void FindOutputs() {
    for (const Port& port : plan_.outputs) {
      Trace::Output output;
      for (const Expr& size : port.shape) output.shape.push_back(size.Evaluate(values_).AsInteger());
      if (HasNegativeSize(output.shape)) {
        Fail(RVK_ERROR_INPUT, "With these inputs, ", plan_.Format(port), " would have the shape ",
             ShapeText(output.shape), ". Pass larger inputs.");
      }
      if (port.buffer) {
        output.view = Part(*port.buffer, 0, ByteSize(port.dtype, output.shape));
      } else {
        const size_t element = DtypeSize(port.dtype);
        output.bytes.resize(port.numbers.size() * element);
        for (size_t i = 0; i < port.numbers.size(); ++i) {
          port.numbers[i].Evaluate(values_).Store(port.dtype, &output.bytes[i * element]);
        }
      }
      trace_.outputs.push_back(std::move(output));
    }
  }

  // Marks the tensors that a step after the read may use, and forgets the names of the others.
  void KeepWhatIsNeededLater() {
    std::vector<bool> is_needed(views_.size());
    for (const Port& port : plan_.outputs) {
      if (port.buffer) is_needed[*port.buffer] = true;
    }
    auto note_uses = [&](const Step& step) {
      if (const auto* dispatch = step.As<step::Dispatch>()) {
        for (BufferId buffer : dispatch->buffers) is_needed[buffer] = true;
      }
      if (const auto* copy = step.As<step::Copy>())
        is_needed[copy->source] = is_needed[copy->destination] = true;
      if (const auto* alias = step.As<step::Alias>()) is_needed[alias->buffer] = true;
      if (const auto* read = step.As<step::Read>()) is_needed[read->buffer] = true;
    };
    for (const Frame& frame : frames_) {
      for (size_t i = frame.loop ? 0 : frame.next; i < frame.steps->size(); ++i) {
        Walk((*frame.steps)[i], &fitting_, note_uses);
      }
    }
    for (BufferId buffer = 0; buffer < views_.size(); ++buffer) {
      if (!is_needed[buffer]) views_[buffer].reset();
      if (views_[buffer]) trace_.tensors[views_[buffer]->tensor].is_carried_on = true;
    }
  }

  uint64_t Bytes(const Expr& size) const {
    return std::clamp<int64_t>(size.Evaluate(values_).AsInteger(), 0, kMostBytes);
  }

  View ViewOf(BufferId buffer) const {
    if (!views_[buffer]) Refuse("uses, without having made it,", buffer);
    return *views_[buffer];
  }

  View Part(BufferId buffer, uint64_t offset, uint64_t size) const {
    const View whole = ViewOf(buffer);
    if (offset > whole.size || size > whole.size - offset) Refuse("reaches beyond", buffer);
    return {whole.tensor, whole.offset + offset, size};
  }

  [[noreturn]] void Refuse(const char* fault, BufferId buffer) const {
    Fail(RVK_ERROR_MODEL, "The plan ", fault, " the buffer '", plan_.buffer_names[buffer],
         "'. Compile the model again.");
  }

  const Plan& plan_;
  const Fitting& fitting_;
  std::vector<Frame>& frames_;
  Values& values_;
  std::vector<std::optional<View>>& views_;
  Trace trace_;
  // For each tensor, how many names stand for it.
  std::vector<size_t> names_;
  // The tensors that each step has made.
  std::map<const void*, std::vector<size_t>> made_;
};

Tracer::Tracer(const Plan& plan, const Fitting& fitting, const rvk_array* inputs)
    : plan_(&plan),
      fitting_(&fitting),
      frames_{{&plan.steps}},
      values_(BindInputs(plan, inputs)),
      views_(plan.buffer_names.size()) {
  for (size_t i = 0; i < plan.inputs.size(); ++i)
    input_sizes_.push_back(ByteSize(inputs[i].dtype, ShapeOf(inputs[i])));
}

Trace Tracer::First() {
  Segment segment(*this);
  for (size_t i = 0; i < plan_->weights.size(); ++i) {
    const Weight& weight = plan_->weights[i];
    segment.NameNew(weight.buffer, Tensor::kWeight, i, ByteSize(weight.dtype, weight.shape));
  }
  for (size_t i = 0; i < plan_->state.size(); ++i) {
    segment.NameNew(plan_->state[i].buffer, Tensor::kState, i, plan_->state[i].size);
  }
  for (size_t i = 0; i < plan_->inputs.size(); ++i) {
    if (auto buffer = plan_->inputs[i].buffer) segment.NameNew(*buffer, Tensor::kInput, i, input_sizes_[i]);
  }
  return segment.Follow();
}

Trace Tracer::Next(const Trace& last, const Values& numbers) {
  for (size_t i = 0; i < numbers.size(); ++i) values_[last.read->names[i]] = numbers[i];
  std::vector<std::optional<View>> earlier(views_.size());
  earlier.swap(views_);
  Segment segment(*this);
  std::vector<size_t> carried_as(last.tensors.size());
  for (size_t i = 0; i < last.tensors.size(); ++i) {
    if (last.tensors[i].is_carried_on)
      carried_as[i] = segment.AddTensor(Tensor::kCarried, i, last.tensors[i].size, last.tensors[i].input);
  }
  for (BufferId buffer = 0; buffer < earlier.size(); ++buffer) {
    if (auto view = earlier[buffer])
      segment.Name(buffer, View{carried_as[view->tensor], view->offset, view->size});
  }
  return segment.Follow();
}

}  // namespace rvk
