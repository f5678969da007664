// Formats 1 and 2: one plan with its SPIR-V in base64, the weights as safetensors, and one SHA-256 of both.
#include <map>

#include "plan/model_file.h"
#include "plan/plan_reader.h"
#include "support/checksums.h"

namespace rvk {
namespace {

constexpr size_t kVersionAt = 8, kSizesAt = 12, kDigestAt = 28, kHeaderBytes = 60;
constexpr uint64_t kLengthBytes = 8, kMostTableBytes = 100'000'000;

std::string FromBase64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t pending = 0, bits = 0;
  for (char letter : text.substr(0, text.find('='))) {
    const size_t digit = kDigits.find(letter);
    Need(digit != kDigits.npos, "a kernel's code is not base64");
    pending = pending << 6 | digit;
    if ((bits += 6) >= 8) bytes += static_cast<char>(pending >> (bits -= 8));
  }
  return bytes;
}

rvk_dtype SafetensorsDtype(const std::string& name) {
  const std::map<char, std::string> families{{'F', "float"}, {'I', "int"}, {'U', "uint"}};
  const auto family = families.find(name[0]);
  const rvk_dtype dtype = name == "BOOL"             ? rvk_dtype{RVK_BOOL}
                          : family == families.end() ? 0
                                                     : DtypeNamed(family->second + name.substr(1));
  Need(dtype, "'", name, "' is no type of a weight");
  return dtype;
}

// Reads the safetensors that start at `start` and end with the source.
void ReadWeights(const Source& source, uint64_t start, std::vector<Blob>& blobs, StoredParts& parts) {
  Need(source.size - start >= kLengthBytes, "the weights have no table");
  const auto table_bytes = FieldAt<uint64_t>(source.Read(start, kLengthBytes), 0);
  start += kLengthBytes;
  Need(table_bytes <= std::min(source.size - start, kMostTableBytes), "the weights' table is too long");
  const Document table(source.Read(start, table_bytes));
  Need(table.root.is_object(), "the weights have no table");
  start += table_bytes;
  uint64_t unclaimed = source.size - start;
  for (const auto& [name, json] : table.root.get_ref<const Json::object_t&>()) {
    const Record record(json, "a weight");
    const std::vector<int64_t> range = record.Integers("data_offsets");
    Need(range.size() == 2 && 0 <= range[0] && range[0] <= range[1] &&
             uint64_t(range[1]) <= source.size - start,
         "the weight '", name, "' lies outside the file");
    const uint64_t size = range[1] - range[0];
    const Weight weight{0, SafetensorsDtype(record.String("dtype")), record.Integers("shape"), blobs.size()};
    Need(!HasNegativeSize(weight.shape) && ByteSize(weight.dtype, weight.shape) == size, "the weight '", name,
         "' does not fit its bytes");
    Need(size <= unclaimed, "the weights overlap");
    unclaimed -= size;
    // The file may change between now and an upload, which this lets us notice.
    Blob blob{start + range[0], size, size, 0};
    source.Visit(blob.offset, size, [&](std::string_view part) { blob.crc = Crc32(part, blob.crc); });
    blobs.push_back(blob);
    parts.weights_by_buffer.emplace_back(name, weight);
  }
}

}  // namespace

Plans ModelFile::ReadFormat1Or2(const std::string& header, uint32_t version) {
  const auto plan_bytes = FieldAt<uint64_t>(header, kSizesAt);
  CheckSize(kHeaderBytes, plan_bytes, FieldAt<uint64_t>(header, kSizesAt + 8));
  Sha256 digest;
  if (version > 1) digest.Add(header.substr(kVersionAt, sizeof(version)));
  source_->Visit(kHeaderBytes, source_->size - kHeaderBytes,
                 [&](std::string_view part) { digest.Add(part); });
  CheckSum(digest.Finish() == FieldAt<Sha256::Digest>(header, kDigestAt));

  text = source_->Read(kHeaderBytes, plan_bytes);
  const Document document(text);
  StoredParts parts{"main", {}, [](const Record& kernel) { return FromBase64(kernel.String("spirv")); }};
  ReadWeights(*source_, kHeaderBytes + plan_bytes, blobs, parts);
  Plans read;
  read.push_back(ReadPlan(Record(document.root, "the plan"), parts));
  return read;
}

}  // namespace rvk
