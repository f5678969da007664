#include "device/pipeline_cache.h"

#include <algorithm>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "support/checksums.h"

namespace rvk {
namespace {

namespace fs = std::filesystem;

// Past this many bytes, the least recently used entries go.
constexpr uint64_t kCapacity = 512 << 20;
constexpr const char* kSuffix = ".pipeline";

template <typename Value>
std::string_view BytesOf(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

// An entry is a CRC-32 and the driver's data, since some drivers crash on damaged data.
std::string ReadEntry(const fs::path& path) {
  std::error_code failure;
  const uint64_t size = fs::file_size(path, failure);
  uint32_t crc = 0;
  if (failure || size <= sizeof(crc) || size > kCapacity) return {};
  std::string data(size - sizeof(crc), 0);
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(&crc), sizeof(crc)).read(data.data(), data.size());
  fs::last_write_time(path, fs::file_time_type::clock::now(), failure);
  return file && crc == Crc32(data) ? data : "";
}

void WriteEntry(const fs::path& path, const std::string& data) {
  std::error_code failure;
  fs::create_directories(path.parent_path(), failure);
  // With the suffix, a file that a crash leaves behind is evicted in its turn.
  const fs::path partial = path.parent_path() / Text(".", std::random_device()(), kSuffix);
  std::ofstream file(partial, std::ios::binary);
  file << BytesOf(Crc32(data)) << data;
  file.close();
  if (file) fs::rename(partial, path, failure);
  fs::remove(partial, failure);
}

}  // namespace

PipelineCache::PipelineCache(std::shared_ptr<Context> context, const char* folder)
    : context_(std::move(context)), folder_(fs::u8path(folder ? folder : "")) {}

std::vector<PipelinePtr> PipelineCache::Build(const std::vector<std::shared_ptr<const Kernel>>& kernels) {
  std::vector<PipelinePtr> pipelines(kernels.size());
  std::atomic<size_t> next{0};
  auto work = [&] {
    try {
      for (size_t i; (i = next++) < kernels.size();) pipelines[i] = BuildOne(kernels[i]);
    } catch (...) {
      next = kernels.size();
      throw;
    }
  };
  // Where no thread can be started, a worker runs when it is waited for, and finds nothing left.
  std::vector<std::future<void>> workers;
  while (workers.size() + 1 < std::min<size_t>(std::thread::hardware_concurrency(), kernels.size())) {
    workers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  for (auto& worker : workers) worker.get();
  if (has_grown_) Trim();
  return pipelines;
}

PipelinePtr PipelineCache::BuildOne(std::shared_ptr<const Kernel> kernel) {
  const fs::path path = folder_.empty() ? folder_ : PathOf(*kernel);
  std::string data = path.empty() ? "" : ReadEntry(path);
  const bool is_new = data.empty();
  auto pipeline = std::make_shared<const Pipeline>(context_, std::move(kernel), data);
  if (is_new && !path.empty() && !data.empty()) {
    WriteEntry(path, data);
    has_grown_ = true;
  }
  return pipeline;
}

fs::path PipelineCache::PathOf(const Kernel& kernel) const {
  const VkPhysicalDeviceProperties& device = context_->physical.properties.properties;
  Sha256 key;
  key.Add(BytesOf(device.pipelineCacheUUID));
  key.Add(BytesOf(std::array{device.vendorID, device.deviceID, device.driverVersion}));
  key.Add(kernel.spirv);
  auto hex = [](uint8_t byte) {
    return std::string{"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  };
  return folder_ / (Join(key.Finish(), "", hex) + kSuffix);
}

void PipelineCache::Trim() const {
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  std::error_code failure;
  for (fs::directory_iterator entry(folder_, failure), end; entry != end; entry.increment(failure)) {
    if (entry->path().extension() == kSuffix)
      entries.emplace_back(entry->last_write_time(failure), entry->path());
  }
  std::sort(entries.rbegin(), entries.rend());
  uint64_t total = 0;
  for (const auto& [time, path] : entries) {
    const uint64_t size = fs::file_size(path, failure);
    if (!failure && (total += size) > kCapacity) fs::remove(path, failure);
  }
}

}  // namespace rvk
