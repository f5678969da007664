// Reads an entry point from its JSON, and checks that it is well formed. It does not look inside kernels.
#pragma once

#include "plan/plan.h"
#include "support/json.h"

namespace rvk {

// The formats differ in where they keep an entry point's name, its weights and its kernels' code.
struct StoredParts {
  std::string name;
  std::vector<std::pair<std::string, Weight>> weights_by_buffer;
  std::function<std::string(const Record& kernel)> read_spirv;
};

Plan ReadPlan(const Record& record, const StoredParts& parts);

}  // namespace rvk
