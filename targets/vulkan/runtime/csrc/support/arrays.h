// Element types, shapes, and their sizes in bytes.
#pragma once

#include <rvk.h>

#include <cstdint>
#include <string>
#include <vector>

namespace rvk {

using Shape = std::vector<int64_t>;

// No device asks for a coarser alignment of a storage buffer. Model files align their weights to it too.
constexpr uint64_t kAlignment = 256;
// No tensor is larger, so that sums of sizes cannot overflow.
constexpr uint64_t kMostBytes = uint64_t{1} << 60;

constexpr uint64_t RoundUp(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

constexpr uint64_t SaturatingSum(uint64_t left, uint64_t right) {
  return left + right < kMostBytes ? left + right : kMostBytes;
}

// These give null and 0 for what is no type.
const char* DtypeName(rvk_dtype dtype);
size_t DtypeSize(rvk_dtype dtype);
rvk_dtype DtypeNamed(const std::string& name);

// At most kMostBytes. No size may be negative.
uint64_t ByteSize(rvk_dtype dtype, const Shape& shape);
bool HasNegativeSize(const Shape& shape);
// As in "[2, 3]".
std::string ShapeText(const Shape& shape);

}  // namespace rvk
