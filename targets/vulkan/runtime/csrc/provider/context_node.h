// Reads the EPContext nodes that hold our partitions. docs/onnxruntime.md describes their attributes.
#pragma once

#include <filesystem>
#include <vector>

#include "provider/ort.h"

namespace rvk::provider {

std::vector<const OrtNode*> NodesOf(const OrtGraph* graph);
std::vector<std::string> InputNames(const OrtNode* node);
std::vector<std::string> OutputNames(const OrtNode* node);
// It is empty if the node lacks the attribute.
std::string StringAttribute(const OrtNode* node, const char* name);

bool IsOurs(const OrtNode* node);

// The model file in a node, or beside the ONNX file.
class Context {
 public:
  // A model that was loaded from memory may have no folder.
  Context(const OrtNode* node, const std::optional<std::filesystem::path>& folder);
  const rvk_model* model() const { return model_.get(); }

 private:
  // The file's bytes, which the model borrows, or else its name.
  std::string content_;
  Owned<rvk_model> model_{nullptr, rvk_model_free};
};

}  // namespace rvk::provider
