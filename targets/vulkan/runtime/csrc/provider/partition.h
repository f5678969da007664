// One partition on a device, as the kernel of a fused node.
#pragma once

#include <mutex>
#include <vector>

#include "provider/ort.h"

namespace rvk::provider {

class Partition : public OrtNodeComputeInfo {
 public:
  // `fused` is the node that ONNX Runtime has put in the place of the EPContext `node`.
  Partition(const OrtNode* node, const OrtNode* fused, const rvk_model* model, rvk_device* device,
            const char* cache_folder);

 private:
  void Run(OrtKernelContext* context);

  // A fused node lists a value once, in an order of its own, and drops the outputs that nothing reads.
  std::vector<size_t> fused_input_of_port_;
  std::vector<size_t> port_of_fused_output_;
  // Threads take turns, since a session's outputs last only until its next call.
  std::mutex mutex_;
  Owned<rvk_session> session_{nullptr, rvk_session_free};
};

}  // namespace rvk::provider
