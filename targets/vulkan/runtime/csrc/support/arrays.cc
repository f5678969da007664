#include "support/arrays.h"

#include <algorithm>

#include "support/error.h"

namespace rvk {
namespace {

constexpr struct {
  const char* name;
  size_t size;
} kDtypes[] = {
    {nullptr, 0},
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"complex64", 8},
    {"complex128", 16},
    {"float8_e3m4", 1},
    {"float8_e4m3", 1},
    {"float8_e4m3b11fnuz", 1},
    {"float8_e4m3fn", 1},
    {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1},
    {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1},
};
constexpr rvk_dtype kDtypeCount = std::size(kDtypes);
static_assert(kDtypeCount == RVK_FLOAT8_E8M0FNU + 1);

const auto& Row(rvk_dtype dtype) { return kDtypes[dtype > 0 && dtype < kDtypeCount ? dtype : 0]; }

}  // namespace

const char* DtypeName(rvk_dtype dtype) { return Row(dtype).name; }
size_t DtypeSize(rvk_dtype dtype) { return Row(dtype).size; }

rvk_dtype DtypeNamed(const std::string& name) {
  for (rvk_dtype dtype = 1; dtype < kDtypeCount; ++dtype) {
    if (name == kDtypes[dtype].name) return dtype;
  }
  return 0;
}

uint64_t ByteSize(rvk_dtype dtype, const Shape& shape) {
  uint64_t bytes = DtypeSize(dtype);
  for (uint64_t size : shape) bytes = size && bytes > kMostBytes / size ? kMostBytes : bytes * size;
  return bytes;
}

bool HasNegativeSize(const Shape& shape) {
  return std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; });
}

std::string ShapeText(const Shape& shape) { return "[" + Join(shape) + "]"; }

}  // namespace rvk
