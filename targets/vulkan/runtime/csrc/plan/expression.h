// Expressions of sizes and scalars. docs/model-file.md states their rules.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <vector>

#include "plan/number.h"

namespace rvk {

struct Operator;
// A name is read as its position in a list of these.
using Values = std::vector<Number>;
using Names = std::vector<std::string>;

// A constant, a name, or an operator with its operands.
struct Expr {
  // `slot_of` gives a name's position, and refuses an unknown one.
  static Expr Read(const nlohmann::json& json, const std::function<size_t(const std::string&)>& slot_of);

  Number Evaluate(const Values& values) const;
  std::string Format(const Names& names) const;
  void CollectSlots(std::set<size_t>& slots) const;

  bool IsConstant() const { return constant.kind != Number::kUndefined; }
  bool IsName() const { return !op && !IsConstant(); }

  Number constant;
  size_t slot = 0;
  const Operator* op = nullptr;
  std::vector<Expr> operands;
};

}  // namespace rvk
