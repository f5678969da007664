// The byte ranges read and written since the last barrier.
#pragma once

#include <algorithm>

#include "device/memory.h"

namespace rvk {

struct Access {
  Access(const Buffer& buffer, bool writes)
      : block(buffer.block.get()), begin(buffer.offset), end(begin + buffer.BoundSize()), writes(writes) {}

  bool ConflictsWith(const Access& other) const {
    return (writes || other.writes) && block == other.block && begin < other.end && other.begin < end;
  }

  const Block* block;
  uint64_t begin, end;
  bool writes;
};

class Hazards {
 public:
  bool NeedBarrier(const std::vector<Access>& command) const {
    return std::any_of(command.begin(), command.end(), [&](const Access& access) {
      return std::any_of(open_.begin(), open_.end(),
                         [&](const Access& earlier) { return access.ConflictsWith(earlier); });
    });
  }
  void Add(const std::vector<Access>& command) { open_.insert(open_.end(), command.begin(), command.end()); }
  void Clear() { open_.clear(); }

 private:
  std::vector<Access> open_;
};

}  // namespace rvk
