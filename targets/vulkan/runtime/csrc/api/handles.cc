#include "api/handles.h"

#include <cstdio>

namespace {

// A fixed buffer, since a failure may be that memory has run out. MinGW also cannot destroy a thread's
// objects.
thread_local char message[4096];

}  // namespace

const char* rvk_error_message(void) { return message; }

rvk_model::rvk_model(std::unique_ptr<const rvk::Source> source) : file(std::move(source)) {
  for (const rvk::Plan& plan : *file.plans) {
    if (plan.is_loose) continue;
    entries.push_back({plan.name.c_str(), plan.inputs.size(), Describe(plan, plan.inputs),
                       plan.outputs.size(), Describe(plan, plan.outputs)});
  }
}

const rvk_port* rvk_model::Describe(const rvk::Plan& plan, const std::vector<rvk::Port>& ports) {
  std::vector<rvk_port>& described = ports_.emplace_back();
  for (const rvk::Port& port : ports) {
    rvk::Shape& shape = shapes_.emplace_back();
    std::vector<const char*>& sizes = sizes_.emplace_back();
    for (const rvk::Expr& size : port.shape) {
      shape.push_back(size.IsConstant() ? size.constant.bits : -1);
      sizes.push_back(texts_.emplace_back(size.Format(plan.value_names)).c_str());
    }
    described.push_back({port.name.c_str(), port.dtype, shape.size(), shape.data(), sizes.data()});
  }
  return described.data();
}

namespace rvk {

rvk_status StatusOfCurrentException() noexcept {
  auto say = [](rvk_status status, const char* format, const char* cause) {
    std::snprintf(message, sizeof(message), format, cause);
    return status;
  };
  try {
    throw;
  } catch (const Error& error) {
    return say(error.status, "%s", error.what());
  } catch (const Malformed& fault) {
    return say(RVK_ERROR_MODEL, "A kernel's record is not valid: %s. Compile the model again.", fault.what());
  } catch (const std::bad_alloc&) {
    return say(RVK_ERROR_OUT_OF_MEMORY, "%s", "The host is out of memory. Free some, or use smaller inputs.");
  } catch (const std::exception& error) {
    return say(RVK_ERROR_INTERNAL, "The runtime failed, through a fault of ours: %s. Please report it.",
               error.what());
  } catch (...) {
    return say(RVK_ERROR_INTERNAL, "%s",
               "The runtime or a driver failed in an unknown way. Please report it.");
  }
}

Deadline DeadlineIn(uint64_t nanoseconds) {
  // A longer time would overflow the clock, and is over a century.
  if (nanoseconds > INT64_MAX / 2) return std::nullopt;
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::nanoseconds(nanoseconds));
}

}  // namespace rvk
