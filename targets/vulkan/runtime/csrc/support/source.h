// Where a model's bytes lie: in a file, which is mapped a window at a time, or in the caller's memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rvk {

// Any thread may read it.
class Source {
 public:
  using Visitor = std::function<void(std::string_view)>;

  static std::unique_ptr<Source> File(const std::string& path);
  // The pieces follow each other, and are not copied.
  static std::unique_ptr<Source> Memory(std::vector<std::string_view> pieces, std::string name);
  virtual ~Source() = default;

  // Calls `visit` with the range's bytes, in order, a part at a time. The range must lie within `size`.
  virtual void Visit(uint64_t offset, uint64_t length, const Visitor& visit) const = 0;
  std::string Read(uint64_t offset, uint64_t length) const;

  // What messages call it.
  std::string name;
  uint64_t size = 0;
};

}  // namespace rvk
