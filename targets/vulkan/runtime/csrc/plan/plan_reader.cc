#include "plan/plan_reader.h"

#include <map>

namespace rvk {
namespace {

// The names of one kind that the steps so far have defined.
class Scope {
 public:
  Scope(Names& names, const char* kind) : names_(names), kind_(kind) {}

  size_t Define(const std::string& name) {
    const auto [entry, is_new] = positions_.emplace(name, names_.size());
    if (is_new) names_.push_back(name);
    return entry->second;
  }

  size_t Find(const std::string& name) const {
    const auto found = positions_.find(name);
    Need(found != positions_.end(), "nothing defines the ", kind_, " '", name, "'");
    return found->second;
  }

 private:
  Names& names_;
  const char* kind_;
  std::map<std::string, size_t> positions_;
};

bool IsNoSize(const Expr& expr) {
  return expr.IsConstant() && (expr.constant.kind != Number::kInteger || expr.constant.bits < 0);
}

class PlanReader {
 public:
  explicit PlanReader(Plan& plan)
      : plan_(plan), values_(plan.value_names, "value"), buffers_(plan.buffer_names, "buffer") {}

  void Read(const Record& record, const StoredParts& parts) {
    plan_.name = parts.name;
    record.String("compiled_for");
    for (const Json& json : record.List("kernels")) {
      plan_.kernels.push_back(Kernel::Read(json, parts.read_spirv(Record(json, "a kernel"))));
    }
    for (const Json& json : record.List("sources")) {
      const Record source(json, "a source");
      source.Strings("operators");
      source.Expect(source.Any("flops").is_number(), "flops");
      plan_.sources.push_back(source.String("name"));
    }
    for (auto [buffer, weight] : parts.weights_by_buffer) {
      weight.buffer = buffers_.Define(buffer);
      Need(weight.buffer == plan_.weights.size(), "two weights have one name");
      plan_.weights.push_back(weight);
    }
    if (record.Has("state")) {
      for (const Json& json : record.List("state")) plan_.state.push_back(ReadState(Record(json, "a state")));
    }
    ReadInputs(record.List("inputs"));
    plan_.steps = ReadSteps(record, "steps");
    for (const Json& json : record.List("outputs")) plan_.outputs.push_back(ReadPort(Record(json, "a port")));
  }

 private:
  State ReadState(const Record& record) {
    const Shape shape = record.Integers("shape");
    Need(!HasNegativeSize(shape), ShapeText(shape), " is no shape");
    State state{record.String("name"), buffers_.Define(record.String("buffer")),
                ByteSize(record.Dtype("dtype"), shape), std::nullopt};
    if (record.Has("initial")) {
      // The weights are the first buffers.
      const BufferId initial = buffers_.Find(record.String("initial"));
      Need(initial < plan_.weights.size(), "the state '", state.name, "' does not start as a weight");
      const Weight& weight = plan_.weights[initial];
      Need(ByteSize(weight.dtype, weight.shape) == state.size, "the state '", state.name,
           "' starts as a weight of another size");
      state.initial = weight.blob;
    }
    return state;
  }

  // An input's size may be an expression of names that only a later input defines.
  void ReadInputs(const Json::array_t& inputs) {
    std::set<std::string> names;
    for (const Json& json : inputs) {
      const Record port(json, "a port");
      Need(names.insert(port.String("name")).second, "two inputs have one name");
      for (const char* key : {"shape", "numbers"}) {
        for (const Json& expr : port.List(key)) {
          if (expr.is_string()) values_.Define(expr.get_ref<const std::string&>());
        }
      }
      if (port.Has("buffer")) buffers_.Define(port.String("buffer"));
    }
    plan_.given_values = plan_.value_names.size();
    for (const Json& json : inputs) plan_.inputs.push_back(ReadPort(Record(json, "a port")));
  }

  Port ReadPort(const Record& record) {
    Port port{record.String("name"), record.Dtype("dtype"), Exprs(record, "shape"), std::nullopt,
              Exprs(record, "numbers")};
    if (std::any_of(port.shape.begin(), port.shape.end(), IsNoSize)) {
      throw Malformed(plan_.Format(port) + " is no shape");
    }
    if (record.Has("buffer")) {
      port.buffer = Buffer(record, "buffer");
      return port;
    }
    Shape shape;
    for (const Expr& size : port.shape) {
      Need(size.IsConstant(), "the port '", port.name, "' has neither a buffer nor a fixed shape");
      shape.push_back(size.constant.bits);
    }
    Need(ByteSize(RVK_UINT8, shape) == port.numbers.size(), "the port '", port.name,
         "' has a wrong count of numbers");
    return port;
  }

  Steps ReadSteps(const Record& record, const char* key) {
    Steps steps;
    for (const Json& json : record.List(key)) {
      const std::string& kind = Record(json, "a step").String("kind");
      steps.push_back(ReadStep(kind, Record(json, (kind[0] == 'a' ? "an " : "a ") + kind)));
    }
    return steps;
  }

  Step ReadStep(const std::string& kind, const Record& record) {
    if (kind == "loop") return ReadLoop(record);
    if (kind == "branch") return ReadBranch(record);
    if (kind == "prefer") return ReadPrefer(record);
    return ReadPlainStep(kind, record);
  }

  // A step's operands are read before the name that it defines, which they therefore cannot use.
  Step ReadPlainStep(const std::string& kind, const Record& record) {
    if (kind == "dispatch") return ReadDispatch(record);
    if (kind == "let") {
      Expr value = Expression(record, "value");
      return {step::Let{values_.Define(record.String("name")), std::move(value)}};
    }
    if (kind == "require") {
      const std::string message = record.Has("message") ? record.String("message") : "";
      const bool is_assumption = record.Has("is_assumption") && record.Bool("is_assumption");
      plan_.assumes_after_read |= is_assumption && (has_read_ || loops_ > 0);
      return {step::Require{Expression(record, "left"), Expression(record, "right"), message, is_assumption}};
    }
    if (kind == "allocate") {
      Expr size = Expression(record, "size");
      Need(size.constant.kind != Number::kFloat, "the size of '", record.String("buffer"), "' is no integer");
      return {step::Allocate{buffers_.Define(record.String("buffer")), std::move(size)}};
    }
    if (kind == "flag")
      return {step::Flag{buffers_.Define(record.String("buffer")), record.String("message")}};
    if (kind == "alias") {
      step::Alias alias{0, Buffer(record, "buffer"), std::nullopt, std::nullopt};
      if (record.Has("offset")) alias.offset = Expression(record, "offset");
      if (record.Has("size")) alias.size = Expression(record, "size");
      alias.name = buffers_.Define(record.String("name"));
      return {std::move(alias)};
    }
    if (kind == "copy") {
      return {
          step::Copy{Buffer(record, "source"), Buffer(record, "destination"), Expression(record, "size")}};
    }
    if (kind == "read") {
      has_read_ = true;
      step::Read read{{}, Buffer(record, "buffer"), record.Dtype("dtype")};
      for (const std::string& name : record.Strings("names")) read.names.push_back(values_.Define(name));
      return {std::move(read)};
    }
    Need(kind == "break", "'", kind, "' is no kind of step");
    Need(loops_ > 0, "a break is in no loop");
    return {step::Break{}};
  }

  Step ReadDispatch(const Record& record) {
    const int64_t index = record.Integer("kernel"), source = record.Integer("source");
    Need(uint64_t(index) < plan_.kernels.size(), "there is no kernel ", index);
    Need(uint64_t(source) < plan_.sources.size(), "there is no source ", source);
    const Kernel& kernel = plan_.kernels[index];
    step::Dispatch dispatch{size_t(index), size_t(source), {}, Exprs(record, "numbers"), std::nullopt};
    if (record.Has("carries_over")) dispatch.carries_over = Buffer(record, "carries_over");
    for (const std::string& name : record.Strings("buffers")) dispatch.buffers.push_back(buffers_.Find(name));
    Need(dispatch.buffers.size() == kernel.bindings.size() &&
             dispatch.numbers.size() == kernel.scalars.size() + kernel.grid_axes.size(),
         "the kernel ", kernel.name, " is given a wrong count of arguments");
    return {std::move(dispatch)};
  }

  Step ReadLoop(const Record& record) {
    step::Loop loop{0, Expression(record, "start"), Expression(record, "stop"), {}};
    loop.name = values_.Define(record.String("name"));
    ++loops_;
    loop.body = ReadSteps(record, "body");
    --loops_;
    return {std::move(loop)};
  }

  Step ReadBranch(const Record& record) {
    return {step::Branch{Expression(record, "condition"), ReadSteps(record, "body"),
                         ReadSteps(record, "otherwise")}};
  }

  Step ReadPrefer(const Record& record) {
    step::Prefer prefer{ReadSteps(record, "body"), ReadSteps(record, "otherwise"), {}};
    prefer.kernels = DispatchedKernels(prefer.body, nullptr);
    return {std::move(prefer)};
  }

  BufferId Buffer(const Record& record, const char* key) const { return buffers_.Find(record.String(key)); }
  Expr Expression(const Record& record, const char* key) const { return Expression(record.Any(key)); }

  Expr Expression(const Json& json) const {
    return Expr::Read(json, [this](const std::string& name) { return values_.Find(name); });
  }

  std::vector<Expr> Exprs(const Record& record, const char* key) const {
    std::vector<Expr> exprs;
    for (const Json& json : record.List(key)) exprs.push_back(Expression(json));
    return exprs;
  }

  Plan& plan_;
  Scope values_, buffers_;
  int loops_ = 0;
  bool has_read_ = false;
};

}  // namespace

Plan ReadPlan(const Record& record, const StoredParts& parts) {
  Plan plan;
  PlanReader(plan).Read(record, parts);
  return plan;
}

}  // namespace rvk
