#include "device/float_controls.h"

#include <algorithm>

namespace rvk {
namespace {

using Words = std::vector<uint32_t>;

constexpr size_t kHeaderWords = 5;
enum Opcode : uint32_t {
  kExtension = 10,
  kEntryPoint = 15,
  kExecutionMode = 16,
  kCapability = 17,
  kTypeFloat = 22,
  kFunction = 54
};
constexpr uint32_t kPreservingCapability = 4466, kPreservingMode = 4461;

Words ToWords(std::string_view bytes) {
  Words words(bytes.size() / 4);
  std::memcpy(words.data(), bytes.data(), 4 * words.size());
  return words;
}

void Append(Words& code, Opcode opcode, const Words& operands) {
  code.push_back((operands.size() + 1) << 16 | opcode);
  code.insert(code.end(), operands.begin(), operands.end());
}

}  // namespace

Words PreservingSpecialValues(const std::string& spirv, const DeviceInfo& device) {
  const Words extension = ToWords({"SPV_KHR_float_controls\0", 24});
  Words words = ToWords(spirv), widths;
  size_t capabilities_end = 0, entry_point_end = 0;
  uint32_t main = 0;
  bool has_extension = false;
  for (size_t at = kHeaderWords, end; at < words.size() && (words[at] & 0xFFFF) != kFunction; at = end) {
    end = std::min<size_t>(at + std::max(words[at] >> 16, 1u), words.size());
    const uint32_t opcode = words[at] & 0xFFFF;
    if (opcode == kCapability) {
      // Kernels in files of formats 1 and 2 may ask for it themselves.
      if (words[end - 1] == kPreservingCapability) return words;
      capabilities_end = end;
    } else if (opcode == kExtension) {
      has_extension |=
          std::equal(words.begin() + at + 1, words.begin() + end, extension.begin(), extension.end());
    } else if (opcode == kEntryPoint && end - at > 2) {
      main = words[at + 2];
      entry_point_end = end;
    } else if (opcode == kTypeFloat && end - at > 2 &&
               device.Has("shaderSignedZeroInfNanPreserveFloat" + std::to_string(words[at + 2]))) {
      widths.push_back(words[at + 2]);
    }
  }
  if (widths.empty() || entry_point_end <= capabilities_end) return words;

  Words declarations, modes;
  Append(declarations, kCapability, {kPreservingCapability});
  if (!has_extension) Append(declarations, kExtension, extension);
  for (uint32_t width : widths) Append(modes, kExecutionMode, {main, kPreservingMode, width});
  words.insert(words.begin() + entry_point_end, modes.begin(), modes.end());
  words.insert(words.begin() + capabilities_end, declarations.begin(), declarations.end());
  return words;
}

}  // namespace rvk
