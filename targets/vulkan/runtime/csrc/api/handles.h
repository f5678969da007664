// What the C API's handles hold, and the boundary at which exceptions become statuses.
#pragma once

#include "executor/session.h"

struct rvk_device {
  std::shared_ptr<rvk::Device> device;
};

struct rvk_model {
  explicit rvk_model(std::unique_ptr<const rvk::Source> source);

  const rvk::ModelFile file;
  std::vector<rvk_entry> entries;

 private:
  const rvk_port* Describe(const rvk::Plan& plan, const std::vector<rvk::Port>& ports);

  // What `entries` points into. A list never moves its items.
  std::list<std::vector<rvk_port>> ports_;
  std::list<rvk::Shape> shapes_;
  std::list<std::vector<const char*>> sizes_;
  std::list<std::string> texts_;
};

struct rvk_session {
  rvk::Session session;
  std::atomic_flag is_in_use = ATOMIC_FLAG_INIT;
};

namespace rvk {

// Call it in a handler. It sets this thread's message.
rvk_status StatusOfCurrentException() noexcept;

// `work` may return a status of its own.
template <typename Work>
rvk_status Guard(Work work) try {
  if constexpr (std::is_void_v<decltype(work())>) {
    work();
    return RVK_OK;
  } else {
    return work();
  }
} catch (...) {
  return StatusOfCurrentException();
}

// For work that reaches the driver.
template <typename Work>
rvk_status GuardDevice(Work work) {
  return Guard([&] {
    RefuseIfForked();
    return work();
  });
}

template <typename Value>
Value& Given(Value* pointer, const char* name) {
  if (!pointer) Fail(RVK_ERROR_INPUT, "The argument `", name, "` is NULL. Pass a valid pointer.");
  return *pointer;
}

Deadline DeadlineIn(uint64_t nanoseconds);

}  // namespace rvk
