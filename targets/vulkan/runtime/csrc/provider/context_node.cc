#include "provider/context_node.h"

#include <algorithm>
#include <cstring>

namespace rvk::provider {
namespace {

// What the nodes' `ep_sdk_version` holds. The model file inside has a version of its own.
constexpr char kFormat[] = "1";

template <typename Owner, typename Count, typename Item>
std::vector<const Item*> ListOf(const Owner* owner, Count count,
                                OrtStatus* (*fill)(const Owner*, const Item**, size_t)) {
  size_t size = 0;
  Check(count(owner, &size));
  std::vector<const Item*> items(size);
  if (size) Check(fill(owner, items.data(), size));
  return items;
}

std::vector<std::string> Names(const std::vector<const OrtValueInfo*>& values) {
  std::vector<std::string> names;
  for (const OrtValueInfo* value : values) {
    const char* name = "";
    if (value) Check(ort->GetValueInfoName(value, &name));
    // A partition without inputs has one that is omitted.
    if (*name) names.push_back(name);
  }
  return names;
}

const OrtOpAttr* FindAttribute(const OrtNode* node, const char* wanted) {
  for (const OrtOpAttr* attribute : ListOf(node, ort->Node_GetNumAttributes, ort->Node_GetAttributes)) {
    const char* name = nullptr;
    Check(ort->OpAttr_GetName(attribute, &name));
    if (std::strcmp(name, wanted) == 0) return attribute;
  }
  return nullptr;
}

bool IsEmbedded(const OrtNode* node) {
  int64_t mode = 1;
  size_t size = 0;
  if (const OrtOpAttr* attribute = FindAttribute(node, "embed_mode")) {
    Check(ort->ReadOpAttr(attribute, ORT_OP_ATTR_INT, &mode, sizeof(mode), &size));
  }
  return mode != 0;
}

// The model names the file, so the name is not trusted.
std::filesystem::path Locate(const std::string& name, const std::optional<std::filesystem::path>& folder) {
  const auto relative = std::filesystem::u8path(name);
  if (name.empty() || name.find('\0') != name.npos || relative.has_root_path() ||
      std::count(relative.begin(), relative.end(), "..")) {
    throw Failure(ORT_INVALID_GRAPH, "Its file is not in the model's folder. Compile the model again.");
  }
  if (!folder) {
    throw Failure(ORT_INVALID_GRAPH, "It is in the file ", name, ", but a model in memory has no folder. ",
                  "Load the model by its path, or give that in the session option ep.context_file_path.");
  }
  return *folder / relative;
}

}  // namespace

std::vector<const OrtNode*> NodesOf(const OrtGraph* graph) {
  return ListOf(graph, ort->Graph_GetNumNodes, ort->Graph_GetNodes);
}

std::vector<std::string> InputNames(const OrtNode* node) {
  return Names(ListOf(node, ort->Node_GetNumInputs, ort->Node_GetInputs));
}

std::vector<std::string> OutputNames(const OrtNode* node) {
  return Names(ListOf(node, ort->Node_GetNumOutputs, ort->Node_GetOutputs));
}

std::string StringAttribute(const OrtNode* node, const char* name) {
  const OrtOpAttr* attribute = FindAttribute(node, name);
  if (!attribute) return "";
  size_t size = 0;
  // Asking for the size is reported as a failure.
  ort->ReleaseStatus(ort->ReadOpAttr(attribute, ORT_OP_ATTR_STRING, nullptr, 0, &size));
  std::string text(size, '\0');
  if (size) Check(ort->ReadOpAttr(attribute, ORT_OP_ATTR_STRING, text.data(), size, &size));
  return text;
}

bool IsOurs(const OrtNode* node) {
  const char* type = nullptr;
  const char* domain = nullptr;
  Check(ort->Node_GetOperatorType(node, &type));
  Check(ort->Node_GetDomain(node, &domain));
  return std::strcmp(type, "EPContext") == 0 && std::strcmp(domain, "com.microsoft") == 0 &&
         StringAttribute(node, "source") == kName;
}

Context::Context(const OrtNode* node, const std::optional<std::filesystem::path>& folder) {
  if (const std::string format = StringAttribute(node, "ep_sdk_version"); format != kFormat) {
    throw Failure(ORT_INVALID_GRAPH, "It has the format version '", format, "', and this provider reads ",
                  kFormat, ". Upgrade relax-vulkan if that is newer, or compile the model again.");
  }
  content_ = StringAttribute(node, "ep_cache_context");
  rvk_model* model = nullptr;
  Check(IsEmbedded(node) ? rvk_model_open_memory(content_.data(), content_.size(), &model)
                         : rvk_model_open(Locate(content_, folder).u8string().c_str(), &model));
  model_.reset(model);
}

}  // namespace rvk::provider
