#include "plan/model_file.h"

#include "plan/plan_reader.h"
#include "support/checksums.h"

namespace rvk {
namespace {

constexpr std::string_view kMagic = "RVKMODEL";
constexpr uint32_t kNewestVersion = 3;
constexpr uint64_t kLongestHeader = 60;
constexpr uint64_t kMostPlanBytes = 256 << 20;
constexpr const char* kRemedy = "Copy it again, or compile the model again.";

// Blobs follow each other from `offset` on, each padded to the alignment, and fill the file.
std::vector<Blob> ReadBlobs(const Record& file, uint64_t offset, uint64_t end) {
  Need(offset % kAlignment == 0, "the blobs are not aligned");
  std::vector<Blob> blobs;
  for (const Json& json : file.List("blobs")) {
    const Record record(json, "a blob");
    const uint64_t size = record.Integer("size"), span = RoundUp(size, kAlignment);
    Need(size <= span && span <= end - offset, "a blob lies outside the file");
    blobs.push_back({offset, size, span, static_cast<uint32_t>(record.Integer("crc32"))});
    offset += span;
  }
  Need(offset == end, "the blobs do not fill the file");
  return blobs;
}

size_t BlobIndex(const Record& record, const char* key, const std::vector<Blob>& blobs) {
  Need(uint64_t(record.Integer(key)) < blobs.size(), "there is no blob ", record.Integer(key));
  return record.Integer(key);
}

std::pair<std::string, Weight> ReadWeight(const Record& record, const std::vector<Blob>& blobs) {
  const Weight weight{0, record.Dtype("dtype"), record.Integers("shape"), BlobIndex(record, "blob", blobs)};
  Need(!HasNegativeSize(weight.shape) && ByteSize(weight.dtype, weight.shape) == blobs[weight.blob].size,
       "the weight '", record.String("buffer"), "' does not fit its bytes");
  return {record.String("buffer"), weight};
}

void CheckTogether(const Plans& plans) {
  Need(!plans.empty(), "it has no entry point");
  std::set<std::string> names;
  std::map<std::string, const State*> states;
  for (const Plan& plan : plans) {
    Need(names.insert(plan.name).second, "two entry points have one name");
    for (const State& state : plan.state) {
      const State* first = states.emplace(state.name, &state).first->second;
      Need(first->size == state.size && first->initial == state.initial,
           "entry points disagree on the state '", state.name, "'");
    }
  }
}

// Makes the last plan the loose plan of the entry point of this name.
void LinkLoosePlan(Plans& plans, const std::string& name) {
  const auto loose = plans.end() - 1;
  const auto usual = std::find_if(plans.begin(), loose, [&](const Plan& plan) { return plan.name == name; });
  Need(usual != loose, "there is no entry point '", name, "' before its loose plan");
  auto are_alike = [](const std::vector<Port>& left, const std::vector<Port>& right) {
    return std::equal(left.begin(), left.end(), right.begin(), right.end(), [](const Port& a, const Port& b) {
      return a.dtype == b.dtype && a.shape.size() == b.shape.size() && a.buffer && b.buffer;
    });
  };
  Need(are_alike(usual->inputs, loose->inputs) && are_alike(usual->outputs, loose->outputs),
       "the loose plan of '", name, "' has other ports");
  usual->loose_plan = plans.size() - 1;
  loose->is_loose = true;
}

}  // namespace

ModelFile::ModelFile(std::unique_ptr<const Source> source) : source_(std::move(source)) {
  const std::string& name = source_->name;
  std::string header = source_->Read(0, std::min(source_->size, kLongestHeader));
  if (header.compare(0, kMagic.size(), kMagic) != 0) {
    Fail(RVK_ERROR_MODEL, name, " is not a relax-vulkan model. Make one with `relax-vulkan compile`.");
  }
  // A file that ends in its header then reads as one that is cut short.
  const bool has_version = header.size() >= kMagic.size() + 4;
  header.resize(kLongestHeader);
  const uint32_t version = has_version ? FieldAt<uint32_t>(header, kMagic.size()) : kNewestVersion;
  if (version < 1 || version > kNewestVersion) {
    Fail(RVK_ERROR_MODEL, name, " has format version ", version,
         ", and this relax-vulkan reads versions up to ", kNewestVersion,
         ". Upgrade relax-vulkan, or compile the model again.");
  }
  try {
    plans = std::make_shared<Plans>(version == 3 ? ReadFormat3(header) : ReadFormat1Or2(header, version));
    CheckTogether(*plans);
  } catch (const Malformed& fault) {
    Fail(RVK_ERROR_MODEL, name, " does not hold a valid plan: ", fault.what(), ". Compile the model again.");
  }
}

Plans ModelFile::ReadFormat3(const std::string& header) {
  constexpr size_t kCrcAt = 12, kSizesAt = 16, kHeaderBytes = 32;
  const auto plan_bytes = FieldAt<uint64_t>(header, kSizesAt);
  CheckSize(kHeaderBytes, plan_bytes, FieldAt<uint64_t>(header, kSizesAt + 8));
  text = source_->Read(kHeaderBytes, plan_bytes);
  CheckSum(Crc32(text) == FieldAt<uint32_t>(header, kCrcAt));

  const Document document(text);
  const Record file(document.root, "the plan");
  blobs = ReadBlobs(file, kHeaderBytes + plan_bytes, source_->size);
  if (file.Has("attachments")) {
    for (const Json& json : file.List("attachments")) {
      const Record attachment(json, "an attachment");
      attachments[attachment.String("name")] = BlobIndex(attachment, "blob", blobs);
    }
  }
  // Kernels may share a blob, so the file's size does not bound their code.
  uint64_t code_bytes = 0;
  auto read_spirv = [&](const Record& kernel) {
    const size_t blob = BlobIndex(kernel, "spirv", blobs);
    Need((code_bytes += blobs[blob].size) <= kMostPlanBytes, "its kernels pass ", kMostPlanBytes >> 20,
         " MiB");
    std::string code;
    ReadBlob(blob, [&](std::string_view part) { code += part; });
    return code;
  };
  Plans read;
  for (const Json& json : file.List("entries")) {
    const Record entry(json, "an entry point");
    StoredParts parts{entry.String("name"), {}, read_spirv};
    for (const Json& weight : entry.List("weights")) {
      parts.weights_by_buffer.push_back(ReadWeight(Record(weight, "a weight"), blobs));
    }
    Need(read.empty() || !read.back().is_loose, "its loose plan is not the last");
    read.push_back(ReadPlan(entry, parts));
    if (entry.Has("loose_plan_of")) LinkLoosePlan(read, entry.String("loose_plan_of"));
  }
  return read;
}

void ModelFile::CheckSize(uint64_t header, uint64_t plan, uint64_t data) const {
  const uint64_t expected = header + std::min(plan, kMostBytes) + std::min(data, kMostBytes);
  if (source_->size != expected) {
    Fail(RVK_ERROR_MODEL, source_->name, source_->size < expected ? " is cut short" : " is damaged",
         ": it has ", source_->size, " bytes, not ", expected, ". ", kRemedy);
  }
  Need(plan <= kMostPlanBytes, "it passes ", kMostPlanBytes >> 20, " MiB");
}

void ModelFile::CheckSum([[maybe_unused]] bool matches) const {
  // A fuzzer could not get past a checksum. Only its own build defines this.
#ifndef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  if (!matches) Fail(RVK_ERROR_MODEL, source_->name, " is damaged: its checksum does not match. ", kRemedy);
#endif
}

void ModelFile::ReadBlob(size_t index, const Source::Visitor& visit) const {
  const Blob& blob = blobs.at(index);
  uint32_t crc = 0;
  uint64_t left = blob.size;
  source_->Visit(blob.offset, blob.span, [&](std::string_view part) {
    crc = Crc32(part, crc);
    part = part.substr(0, left);
    left -= part.size();
    if (!part.empty()) visit(part);
  });
  CheckSum(crc == blob.crc);
}

}  // namespace rvk
