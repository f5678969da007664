// What the Python package, its tools and its tests ask the runtime, so that each rule is written once.
#include "api/internal_handles.h"
#include "device/float_controls.h"
#include "device/memory_types.h"
#include "executor/inputs.h"
#include "support/json.h"

using namespace rvk;

namespace {

Json ToJson(Number number) {
  if (number.kind == Number::kFloat) return number.AsFloat();
  return number.kind == Number::kHuge ? Json(uint64_t(number.bits)) : Json(number.bits);
}

Json ToJson(const std::optional<int64_t>& value) { return value ? Json(*value) : Json(); }

// The fields of a DeviceInfo that are written as they are.
// clang-format off
#define RVK_PLAIN_FIELDS(X) \
  X(name) X(driver) X(device_class) X(features) X(subgroup_size) X(other_subgroup_sizes) X(max_invocations) \
  X(max_workgroup_size) X(max_shared_bytes) X(max_push_constant_bytes) X(max_storage_buffers) \
  X(max_storage_buffer_bytes)
// clang-format on

Json ToJson(const DeviceInfo& device) {
  Json json;
#define RVK_WRITE(field) json[#field] = device.field;
  RVK_PLAIN_FIELDS(RVK_WRITE)
  json["cores"] = ToJson(device.cores);
  json["loop_budget"] = ToJson(device.loop_budget);
  json["memory_bytes"] = ToJson(device.memory_bytes);
  Json& shapes = json["mma_shapes"] = Json::array();
  for (const auto& [sizes, types] : device.mma_shapes) {
    shapes.push_back(std::tuple_cat(sizes, types));
  }
  return json;
}

DeviceInfo ReadDevice(const Json& json) {
  DeviceInfo device;
#define RVK_READ(field) json.at(#field).get_to(device.field);
  RVK_PLAIN_FIELDS(RVK_READ)
  device.loop_budget = Record(json, "a device").OptionalInteger("loop_budget");
  for (const Json& row : json.at("mma_shapes")) {
    MmaShape& shape = device.mma_shapes.emplace_back();
    for (size_t i = 0; i < 3; ++i) {
      row.at(i).get_to(shape.sizes[i]);
      row.at(3 + i).get_to(shape.types[i]);
    }
  }
  return device;
}

Report ReadReport(const Json& json) {
  Report report;
  json.at("deviceName").get_to(report.device_name);
  json.at("driverName").get_to(report.driver_name);
  json.at("driverInfo").get_to(report.driver_info);
  json.at("maxComputeWorkGroupSize").get_to(report.max_workgroup_size);
  json.at("memoryTypes").get_to(report.memory_types);
  json.at("memoryHeaps").get_to(report.memory_heaps);
  json.at("mmaShapes").get_to(report.mma_shapes);
  for (const auto& item : json.items()) {
    if (item.value().is_number()) item.value().get_to(report.numbers[item.key()]);
  }
  return report;
}

std::string BytesOf(const void* subject) {
  const auto& bytes = *static_cast<const rvk_bytes*>(subject);
  return {bytes.data, bytes.size};
}

Json Devices(const void*, const Json&) {
  Json devices = Json::array();
  for (const auto& device : ListDevices()) devices.push_back(ToJson(device->info));
  return devices;
}

Json OneDevice(const void*, const Json& arguments) { return ToJson(FindDevice(arguments.at("index")).info); }
Json ValidationMessages(const void*, const Json&) { return TakeValidationMessages(); }

// What we would make of a device that gave this report.
Json Policies(const void*, const Json& arguments) {
  const Report report = ReadReport(arguments.at("report"));
  Json json;
  json["info"] = ToJson(Describe(report));
  json["submit_work"] = SubmitBudget(Describe(report), report);
  json["tensor_memory_types"] = TensorMemoryTypes(report, SharesHostMemory(report));
  json["staging_memory_types"] = StagingMemoryTypes(report);
  return json;
}

Json DeviceMemory(const void* subject, const Json&) {
  const Device& device = *static_cast<const rvk_device*>(subject)->device;
  Json json;
  json["is_unified"] = device.context->options.unified_memory;
  json["reserved_bytes"] = device.Reserved();
  return json;
}

Json KernelFits(const void* spirv, const Json& arguments) {
  CheckFits(Kernel::Read(arguments.at("kernel"), BytesOf(spirv)), ReadDevice(arguments.at("device")));
  return {};
}

Json PreservingCode(const void* spirv, const Json& arguments) {
  return PreservingSpecialValues(BytesOf(spirv), ReadDevice(arguments.at("device")));
}

Json InspectPipeline(const void* subject, const Json&) {
  const Inspection inspection = static_cast<const rvk_pipeline*>(subject)->pipeline->Inspect();
  Json statistics = Json::array();
  for (const auto& [name, value] : inspection.statistics)
    statistics.push_back(Json::array({name, ToJson(value)}));
  return Json::array({statistics, inspection.listings});
}

Json RecordingStatistics(const void* subject, const Json&) {
  const Recording& recording = *static_cast<const rvk_recording*>(subject)->recording;
  Json json;
  json["barriers"] = recording.barriers();
  json["submits"] = recording.submits();
  return json;
}

Json RecordingTimes(const void* subject, const Json&) {
  return static_cast<const rvk_recording*>(subject)->recording->Times();
}

Json SessionStatistics(const void* subject, const Json&) {
  const Session& session = static_cast<const rvk_session*>(subject)->session;
  const Session::Statistics statistics = session.Measure();
  Json json;
  json["recordings"] = statistics.recordings;
  json["segments"] = statistics.segments;
  json["plan"] = statistics.plan;
  json["needs_loose_plan"] = statistics.needs_loose_plan;
  json["dispatches"] = statistics.dispatches;
  json["kept_commands"] = statistics.kept_commands;
  json["arena_bytes"] = statistics.arena_bytes;
  json["live_bytes"] = statistics.live_bytes;
  json["weight_bytes"] = session.resources.weight_bytes;
  return json;
}

// Each entry point's name and weights, in the same form for every format.
Json ModelWeights(const void* subject, const Json&) {
  Json entries = Json::array();
  for (const Plan& plan : *static_cast<const rvk_model*>(subject)->file.plans) {
    Json weights = Json::array();
    for (const Weight& weight : plan.weights) {
      weights.push_back(Json::array(
          {plan.buffer_names[weight.buffer], DtypeName(weight.dtype), weight.shape, weight.blob}));
    }
    entries.push_back(Json::array({plan.name, weights}));
  }
  return entries;
}

// A call of a model that has no session.
struct DryCall {
  const rvk_model* model;
  const rvk_call* call;
};

// The dispatches up to the first read, as their kernels, sources, numbers, and the bytes of their tensors.
Json TraceCall(const void* subject, const Json& arguments) {
  const auto [model, call] = *static_cast<const DryCall*>(subject);
  const Plan& plan = model->file.plans->at(call->entry);
  const Fitting fitting = KernelsThatFit(plan, ReadDevice(arguments.at("device")));
  std::vector<rvk_array> inputs(call->inputs, call->inputs + call->input_count);
  DescribeTensors(inputs);
  CheckInputs(plan, inputs.data(), inputs.size());
  Json dispatches = Json::array();
  const Trace trace = Tracer(plan, fitting, inputs.data()).First();
  for (const auto& [dispatch, views, numbers, carried_over] : trace.commands) {
    if (!dispatch) continue;
    Json values = Json::array(), tensors = Json::array();
    for (Number number : numbers) values.push_back(ToJson(number));
    for (const View& view : views) tensors.push_back(view.size);
    dispatches.push_back(Json::array({dispatch->kernel, dispatch->source, values, tensors}));
  }
  return dispatches;
}

Json PlaceTensors(const void*, const Json& arguments) {
  std::vector<Lifetime> tensors;
  for (const Json& row : arguments.at("tensors")) tensors.push_back({row.at(0), row.at(1), row.at(2)});
  const Layout layout = Place(tensors, arguments.at("chunk_limit"));
  return Json::array({layout.places, layout.chunk_sizes});
}

constexpr std::pair<std::string_view, Json (*)(const void* subject, const Json& arguments)> kQuestions[] = {
    {"devices", Devices},
    {"device", OneDevice},
    {"validation_messages", ValidationMessages},
    {"policies", Policies},
    {"device_memory", DeviceMemory},
    {"kernel_fits", KernelFits},
    {"preserving_code", PreservingCode},
    {"inspect_pipeline", InspectPipeline},
    {"recording_statistics", RecordingStatistics},
    {"recording_times", RecordingTimes},
    {"session_statistics", SessionStatistics},
    {"model_weights", ModelWeights},
    {"trace", TraceCall},
    {"place", PlaceTensors},
};

}  // namespace

rvk_status rvk_internal_query(const char* question, const void* subject, const char* arguments,
                              char** answer) {
  return Guard([&] {
    for (auto [name, ask] : kQuestions) {
      if (name != question) continue;
      const std::string text =
          ask(subject, Document(arguments).root).dump(-1, ' ', true, Json::error_handler_t::replace);
      *answer = static_cast<char*>(std::memcpy(new char[text.size() + 1], text.c_str(), text.size() + 1));
      return;
    }
    Fail(RVK_ERROR_INTERNAL, "librvk knows no question '", question, "'. Install the package again.");
  });
}

void rvk_internal_answer_free(char* answer) { delete[] answer; }
