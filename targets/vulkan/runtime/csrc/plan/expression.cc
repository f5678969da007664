#include "plan/expression.h"

#include <cctype>
#include <cmath>

#include "support/json.h"

namespace rvk {

struct Operator {
  std::string_view name;
  size_t operands;
  // Null for `select`, which evaluates only the operand that it chooses.
  Number (*apply)(Number, Number);
};

namespace {

int64_t Add(int64_t a, int64_t b) {
  if (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b) FailOverflow();
  return a + b;
}

int64_t Subtract(int64_t a, int64_t b) {
  if (b < 0 ? a > INT64_MAX + b : a < INT64_MIN + b) FailOverflow();
  return a - b;
}

// A zero divisor comes from an empty tensor, whose result is empty too.
int64_t TruncatedQuotient(int64_t a, int64_t b) { return b == 0 ? 0 : b == -1 ? Subtract(0, a) : a / b; }
int64_t TruncatedRemainder(int64_t a, int64_t b) { return b == 0 ? a : b == -1 ? 0 : a % b; }
bool RoundsUp(int64_t a, int64_t b) { return b != 0 && TruncatedRemainder(a, b) != 0 && (a < 0) != (b < 0); }
int64_t FloorQuotient(int64_t a, int64_t b) { return TruncatedQuotient(a, b) - RoundsUp(a, b); }
int64_t FloorRemainder(int64_t a, int64_t b) { return b ? TruncatedRemainder(a, b) + RoundsUp(a, b) * b : 0; }

int64_t Multiply(int64_t a, int64_t b) {
  const auto wrapped = static_cast<int64_t>(uint64_t(a) * uint64_t(b));
  if (b != 0 && TruncatedQuotient(wrapped, b) != a) FailOverflow();
  return wrapped;
}

int64_t LeadingZeros(int64_t value, int64_t width) {
  int64_t zeros = 0;
  for (int64_t bit = std::clamp<int64_t>(width, 0, 64) - 1; bit >= 0 && !(value >> bit & 1); --bit) ++zeros;
  return zeros;
}

int64_t ShiftLeft(int64_t value, int64_t count) { return uint64_t(value) << (count & 63); }
int64_t ShiftRight(int64_t value, int64_t count) { return value >> (count & 63); }
int64_t And(int64_t a, int64_t b) { return a & b; }
int64_t Or(int64_t a, int64_t b) { return a | b; }
int64_t Xor(int64_t a, int64_t b) { return a ^ b; }

template <int64_t (*function)(int64_t, int64_t)>
Number OnIntegers(Number a, Number b) {
  return Number::Integer(function(a.AsInteger(), b.AsInteger()));
}

template <int64_t (*function)(int64_t, int64_t), typename FloatFunction>
Number OnEither(Number a, Number b) {
  if (a.kind != Number::kFloat && b.kind != Number::kFloat) return OnIntegers<function>(a, b);
  return Number::Float(FloatFunction()(a.AsFloat(), b.AsFloat()));
}

Number Truncate(Number value, Number) {
  if (value.kind != Number::kFloat) return value;
  const double real = value.AsFloat();
  if (!(real >= -0x1p63 && real < 0x1p64)) FailOverflow();
  return real < 0 ? Number::Integer(int64_t(real)) : Number::Unsigned(uint64_t(real));
}

constexpr Operator kOperators[] = {
    {"+", 2, OnEither<Add, std::plus<>>},
    {"-", 2, OnEither<Subtract, std::minus<>>},
    {"*", 2, OnEither<Multiply, std::multiplies<>>},
    {"//", 2, OnIntegers<FloorQuotient>},
    {"%", 2, OnIntegers<FloorRemainder>},
    {"truncdiv", 2, OnIntegers<TruncatedQuotient>},
    {"truncmod", 2, OnIntegers<TruncatedRemainder>},
    {"<<", 2, OnIntegers<ShiftLeft>},
    {">>", 2, OnIntegers<ShiftRight>},
    {"&", 2, OnIntegers<And>},
    {"|", 2, OnIntegers<Or>},
    {"^", 2, OnIntegers<Xor>},
    {"clz", 2, OnIntegers<LeadingZeros>},
    {"min", 2, [](Number a, Number b) { return b < a ? b : a; }},
    {"max", 2, [](Number a, Number b) { return a < b ? b : a; }},
    {"==", 2, [](Number a, Number b) { return Number::Integer(a == b); }},
    {"!=", 2, [](Number a, Number b) { return Number::Integer(!(a == b)); }},
    {"<", 2, [](Number a, Number b) { return Number::Integer(a < b); }},
    {"<=", 2, [](Number a, Number b) { return Number::Integer(a < b || a == b); }},
    {">", 2, [](Number a, Number b) { return Number::Integer(b < a); }},
    {">=", 2, [](Number a, Number b) { return Number::Integer(b < a || a == b); }},
    {"select", 3, nullptr},
    {"int", 1, Truncate},
    {"float", 1, [](Number a, Number) { return Number::Float(a.AsFloat()); }},
    {"nan", 0, [](Number, Number) { return Number::Float(NAN); }},
    {"inf", 0, [](Number, Number) { return Number::Float(INFINITY); }},
    {"-inf", 0, [](Number, Number) { return Number::Float(-INFINITY); }},
};

const Operator* OperatorOf(const Json& json) {
  if (!json.is_array() || json.empty() || !json[0].is_string()) return nullptr;
  for (const Operator& op : kOperators) {
    if (op.name == json[0].get_ref<const std::string&>() && op.operands == json.size() - 1) return &op;
  }
  return nullptr;
}

}  // namespace

Expr Expr::Read(const Json& json, const std::function<size_t(const std::string&)>& slot_of) {
  Expr expr;
  if (json.is_string()) {
    expr.slot = slot_of(json.get_ref<const std::string&>());
  } else if (json.is_number_unsigned()) {
    expr.constant = Number::Unsigned(json.get<uint64_t>());
  } else if (json.is_number_integer()) {
    expr.constant = Number::Integer(json.get<int64_t>());
  } else if (json.is_boolean()) {
    expr.constant = Number::Integer(json.get<bool>());
  } else if (json.is_number_float()) {
    expr.constant = Number::Float(json.get<double>());
  } else {
    expr.op = OperatorOf(json);
    if (!expr.op) throw Malformed(Excerpt(json) + " is no expression");
    for (size_t i = 1; i < json.size(); ++i) expr.operands.push_back(Read(json[i], slot_of));
  }
  return expr;
}

Number Expr::Evaluate(const Values& values) const {
  if (IsConstant()) return constant;
  if (!op) {
    if (values[slot].kind != Number::kUndefined) return values[slot];
    Fail(RVK_ERROR_MODEL,
         "The plan reads a value that only a branch not taken sets. Compile the model again.");
  }
  auto operand = [&](size_t i) { return i < operands.size() ? operands[i].Evaluate(values) : Number(); };
  return op->apply ? op->apply(operand(0), operand(1)) : operand(operand(0).IsTrue() ? 1 : 2);
}

std::string Expr::Format(const Names& names) const {
  if (!op) return IsConstant() ? constant.ToText() : names[slot];
  auto format = [&](const Expr& operand) { return operand.Format(names); };
  if (operands.empty()) return std::string(op->name);
  if (std::isalpha(op->name[0])) return Text(op->name, "(", Join(operands, ", ", format), ")");
  return Text("(", format(operands[0]), " ", op->name, " ", format(operands[1]), ")");
}

void Expr::CollectSlots(std::set<size_t>& slots) const {
  if (IsName()) slots.insert(slot);
  for (const Expr& operand : operands) operand.CollectSlots(slots);
}

}  // namespace rvk
