// The values of a plan's sizes and scalars, and their forms as elements of arrays.
#pragma once

#include <rvk.h>

#include <cstdint>
#include <cstring>
#include <string>

namespace rvk {

struct Number {
  // kHuge is a uint64 of 2^63 or more, which can be passed on and compared, but not computed with.
  enum Kind : int32_t { kUndefined, kInteger, kHuge, kFloat };

  static Number Integer(int64_t value) { return {kInteger, value}; }
  static Number Unsigned(uint64_t value) { return {value > INT64_MAX ? kHuge : kInteger, int64_t(value)}; }
  static Number Float(double value) {
    Number number{kFloat, 0};
    std::memcpy(&number.bits, &value, sizeof(value));
    return number;
  }
  // These two refuse the types that the host cannot convert: 8-bit floats and complex numbers.
  static Number Load(rvk_dtype dtype, const void* element);
  // Floats are rounded. An integer that does not fit is an error.
  void Store(rvk_dtype dtype, void* element) const;

  double AsFloat() const;
  // Refuses a float, and a huge integer.
  int64_t AsInteger() const;
  bool IsTrue() const { return kind == kFloat ? AsFloat() != 0 : bits != 0; }
  bool Fits(rvk_dtype integer_type) const;
  std::string ToText() const;

  Kind kind = kUndefined;
  int64_t bits = 0;
};

// These compare values, whatever their kinds. An integer that meets a float is first converted to one.
bool operator==(Number left, Number right);
bool operator<(Number left, Number right);

[[noreturn]] void FailOverflow();

}  // namespace rvk
