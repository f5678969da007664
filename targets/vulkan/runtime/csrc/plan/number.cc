#include "plan/number.h"

#include <algorithm>
#include <cmath>

#include "support/arrays.h"
#include "support/error.h"

namespace rvk {
namespace {

bool IsSigned(rvk_dtype dtype) { return dtype >= RVK_INT8 && dtype <= RVK_INT64; }
bool IsUnsigned(rvk_dtype dtype) { return dtype >= RVK_UINT8 && dtype <= RVK_UINT64; }

// A 16-bit float: a sign, an exponent, and a fraction of this many bits.
struct HalfFormat {
  explicit HalfFormat(rvk_dtype dtype)
      : fraction(dtype == RVK_FLOAT16 ? 10 : 7),
        bias((1 << (14 - fraction)) - 1),
        infinity((2 * bias + 1) << fraction) {}

  double Decode(int bits) const {
    const int magnitude = bits & 0x7FFF, exponent = std::max(magnitude >> fraction, 1);
    const double finite = std::ldexp(magnitude - ((exponent - 1) << fraction), exponent - bias - fraction);
    const double value = magnitude < infinity ? finite : magnitude == infinity ? INFINITY : NAN;
    return bits >> 15 ? -value : value;
  }

  int Encode(double value) const {
    const int sign = std::signbit(value) << 15;
    if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7FFF : infinity);
    const int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + bias, 1);
    const int units = std::lrint(std::ldexp(std::abs(value), fraction + bias - exponent));
    return sign | std::min(((exponent - 1) << fraction) + units, infinity);
  }

  int fraction, bias, infinity;
};

[[noreturn]] void RefuseType(rvk_dtype dtype) {
  Fail(RVK_ERROR_UNSUPPORTED, "A scalar on the host cannot be a ", DtypeName(dtype),
       ". Make it a tensor of rank 0.");
}

}  // namespace

Number Number::Load(rvk_dtype dtype, const void* element) {
  const size_t size = DtypeSize(dtype);
  uint64_t raw = 0;
  std::memcpy(&raw, element, std::min(size, sizeof(raw)));
  if (dtype == RVK_BOOL) return Integer(raw != 0);
  if (IsUnsigned(dtype)) return Unsigned(raw);
  if (IsSigned(dtype)) {
    const uint64_t sign = uint64_t{1} << (8 * size - 1);
    return Integer((raw ^ sign) - sign);
  }
  if (dtype == RVK_FLOAT16 || dtype == RVK_BFLOAT16) return Float(HalfFormat(dtype).Decode(raw));
  if (dtype == RVK_FLOAT64) return {kFloat, int64_t(raw)};
  if (dtype != RVK_FLOAT32) RefuseType(dtype);
  float single;
  std::memcpy(&single, element, size);
  return Float(single);
}

void Number::Store(rvk_dtype dtype, void* element) const {
  int64_t raw = bits;
  if (dtype == RVK_BOOL) {
    raw = IsTrue();
  } else if (IsSigned(dtype) || IsUnsigned(dtype)) {
    if (!Fits(dtype)) {
      Fail(RVK_ERROR_INPUT, "With these inputs the model computes ", ToText(), ", which does not fit its ",
           DtypeName(dtype), ". Pass smaller values.");
    }
  } else if (dtype == RVK_FLOAT16 || dtype == RVK_BFLOAT16) {
    raw = HalfFormat(dtype).Encode(AsFloat());
  } else if (dtype == RVK_FLOAT32) {
    const float single = static_cast<float>(AsFloat());
    std::memcpy(&raw, &single, sizeof(single));
  } else if (dtype == RVK_FLOAT64) {
    raw = Float(AsFloat()).bits;
  } else {
    RefuseType(dtype);
  }
  std::memcpy(element, &raw, DtypeSize(dtype));
}

double Number::AsFloat() const {
  if (kind != kFloat) return kind == kHuge ? double(uint64_t(bits)) : double(bits);
  double value;
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

int64_t Number::AsInteger() const {
  if (kind == kHuge) FailOverflow();
  if (kind != kInteger) {
    Fail(RVK_ERROR_MODEL, "The plan uses the float ", ToText(), " as an integer. Compile the model again.");
  }
  return bits;
}

bool Number::Fits(rvk_dtype dtype) const {
  if (kind != kInteger) return kind == kHuge && dtype == RVK_UINT64;
  const size_t width = 8 * DtypeSize(dtype);
  if (IsUnsigned(dtype)) return bits >= 0 && (width == 64 || bits >> width == 0);
  return (bits < 0 ? ~bits : bits) >> (width - 1) == 0;
}

std::string Number::ToText() const {
  return kind == kFloat ? Text(AsFloat()) : kind == kHuge ? Text(uint64_t(bits)) : Text(bits);
}

bool operator==(Number left, Number right) {
  if (left.kind == Number::kFloat || right.kind == Number::kFloat) return left.AsFloat() == right.AsFloat();
  return left.kind == right.kind && left.bits == right.bits;
}

bool operator<(Number left, Number right) {
  if (left.kind == Number::kFloat || right.kind == Number::kFloat) return left.AsFloat() < right.AsFloat();
  return left.kind == right.kind ? left.bits < right.bits : right.kind == Number::kHuge;
}

void FailOverflow() {
  Fail(RVK_ERROR_INPUT,
       "With these inputs, a size or a scalar that the model computes does not fit 64 bits. Pass smaller "
       "ones.");
}

}  // namespace rvk
