// What the handles of internal.h hold.
#pragma once

#include "api/handles.h"
#include "api/internal.h"

struct rvk_buffer {
  std::shared_ptr<rvk::Device> device;
  rvk::Buffer buffer;
};

struct rvk_pipeline {
  rvk::PipelinePtr pipeline;
};

struct rvk_recording {
  std::shared_ptr<rvk::Recording> recording;
};
