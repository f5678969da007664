// An open model file: its checked plans, and the way to its weights. docs/model-file.md gives the formats.
#pragma once

#include <map>

#include "plan/plan.h"
#include "support/source.h"

namespace rvk {

// A weight's bytes, or a kernel's.
struct Blob {
  uint64_t offset, size;
  // The checksum covers these bytes, which include the padding.
  uint64_t span;
  uint32_t crc;
};

using Plans = std::vector<Plan>;

// It never changes, so any thread may use it.
class ModelFile {
 public:
  explicit ModelFile(std::unique_ptr<const Source> source);

  // Calls `visit` with the blob's bytes, a part at a time, and then fails if they were damaged.
  void ReadBlob(size_t index, const Source::Visitor& visit) const;

  // Sessions share them, and so outlive the file.
  std::shared_ptr<const Plans> plans;
  std::vector<Blob> blobs;
  // The blob of each attachment, by name.
  std::map<std::string, size_t> attachments;
  // The plan's JSON, for tools.
  std::string text;

 private:
  void CheckSize(uint64_t header, uint64_t plan, uint64_t data) const;
  void CheckSum(bool matches) const;
  Plans ReadFormat3(const std::string& header);
  Plans ReadFormat1Or2(const std::string& header, uint32_t version);

  std::unique_ptr<const Source> source_;
};

template <typename Integer>
Integer FieldAt(std::string_view header, size_t offset) {
  Integer value;
  std::memcpy(&value, header.data() + offset, sizeof(value));
  return value;
}

}  // namespace rvk
