// How failures travel inside the library. The C API turns each into a status and a message.
#pragma once

#include <rvk.h>

#include <sstream>
#include <stdexcept>
#include <string>

namespace rvk {

struct Error : std::runtime_error {
  Error(rvk_status status, const std::string& message) : std::runtime_error(message), status(status) {}
  rvk_status status;
};

// Sizes differ that a plan takes to be equal, although the model may allow it.
struct FailedAssumption : Error {
  explicit FailedAssumption(const std::string& message) : Error(RVK_ERROR_INPUT, message) {}
};

template <typename... Parts>
std::string Text(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.exceptions(std::ios::badbit);
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn]] void Fail(rvk_status status, const Parts&... parts) {
  throw Error(status, Text(parts...));
}

// A fault in a plan. Whoever opens the file adds its name and the remedy.
struct Malformed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
void Need(bool holds, const Parts&... fault) {
  if (!holds) throw Malformed(Text(fault...));
}

// The texts that `format` gives for the items, with `separator` between them.
template <typename Items, typename Format>
std::string Join(const Items& items, const char* separator, Format format) {
  std::string text;
  const char* before = "";
  for (const auto& item : items) {
    text += before;
    text += format(item);
    before = separator;
  }
  return text;
}

template <typename Items>
std::string Join(const Items& items, const char* separator = ", ") {
  return Join(items, separator, [](const auto& item) { return Text(item); });
}

}  // namespace rvk
