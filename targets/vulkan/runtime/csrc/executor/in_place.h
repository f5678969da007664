// Lets a call give one tensor as an input and as the output that updates it, such as a KV cache.
#pragma once

#include "executor/trace.h"

namespace rvk {

// Drops the dispatch that would carry the input over to the output. `is_shared` says which of the plan's
// inputs are the output's tensor. Gives false, and changes nothing, if one tensor for both would change a
// result.
bool UpdateInPlace(Trace& trace, size_t output, const std::vector<bool>& is_shared);

}  // namespace rvk
