// Reads JSON that may be malformed, within limits, and names the field that is wrong.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "support/arrays.h"
#include "support/error.h"

namespace rvk {

using Json = nlohmann::json;

// Readers recurse, so the depth bounds their stack. The count of values bounds the parser's memory.
constexpr size_t kDeepestJson = 512;
constexpr size_t kMostJsonValues = 1 << 23;

// Python writes NaN, Infinity and -Infinity, which JSON lacks. They are read as ["nan"], ["inf"] and
// ["-inf"].
class Document {
 public:
  explicit Document(std::string_view text);
  Document(const Document&) = delete;
  ~Document();

  Json root;
};

// The fields of an object. `kind` is what messages call it, as in "a kernel".
class Record {
 public:
  Record(const Json& json, std::string kind);

  // Whether the field is there, and is not null.
  bool Has(const char* key) const;
  const Json& Any(const char* key) const;
  bool Bool(const char* key) const;
  int64_t Integer(const char* key) const;
  std::optional<int64_t> OptionalInteger(const char* key) const;
  const std::string& String(const char* key) const;
  rvk_dtype Dtype(const char* key) const;
  const Json::array_t& List(const char* key) const;
  std::vector<int64_t> Integers(const char* key) const;
  std::array<int64_t, 3> ThreeIntegers(const char* key) const;
  std::vector<std::string> Strings(const char* key) const;
  // Refuses the field's type unless `holds`.
  void Expect(bool holds, const char* key) const;

 private:
  int64_t AsInteger(const Json& json, const char* key) const;

  const Json& json_;
  std::string kind_;
};

// The start of a value's text, for a message.
std::string Excerpt(const Json& json);

}  // namespace rvk
