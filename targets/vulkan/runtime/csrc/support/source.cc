#include "support/source.h"

#ifdef _WIN32
#include <windows.h>

#include <filesystem>
#else
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <system_error>

#include "support/error.h"

namespace rvk {
namespace {

// Each window is unmapped before the next is mapped, so a load never has the whole file resident.
constexpr uint64_t kWindow = 4 << 20;
// A mapping starts at a multiple of this on every system.
constexpr uint64_t kGranule = 64 << 10;

// These throw a std::system_error.
#ifdef _WIN32
using Handle = HANDLE;

void Require(bool succeeded) {
  if (!succeeded) throw std::system_error(GetLastError(), std::system_category());
}

Handle Open(const std::string& path) {
  const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  Handle file = CreateFileW(std::filesystem::u8path(path).c_str(), GENERIC_READ, sharing, nullptr,
                            OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  Require(file != INVALID_HANDLE_VALUE);
  return file;
}

uint64_t SizeOf(Handle file) {
  LARGE_INTEGER size;
  Require(GetFileSizeEx(file, &size));
  return size.QuadPart;
}

std::shared_ptr<void> Map(Handle file, uint64_t offset, uint64_t length) {
  Handle mapping = CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr);
  Require(mapping);
  std::unique_ptr<void, decltype(&CloseHandle)> closer(mapping, CloseHandle);
  void* view = MapViewOfFile(mapping, FILE_MAP_READ, offset >> 32, static_cast<DWORD>(offset), length);
  Require(view);
  return {view, UnmapViewOfFile};
}

void Close(Handle file) { CloseHandle(file); }
#else
using Handle = int;

void Require(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

Handle Open(const std::string& path) {
  // Opening a pipe would otherwise wait for its writer.
  Handle file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  Require(file >= 0);
  return file;
}

uint64_t SizeOf(Handle file) {
  struct stat status;
  Require(fstat(file, &status) == 0);
  errno = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
  Require(S_ISREG(status.st_mode));
  return status.st_size;
}

std::shared_ptr<void> Map(Handle file, uint64_t offset, uint64_t length) {
  void* view = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file, offset);
  Require(view != MAP_FAILED);
  return {view, [length](void* start) { munmap(start, length); }};
}

void Close(Handle file) { close(file); }
#endif

[[noreturn]] void CannotRead(const std::string& path, const std::system_error& error) {
  if (error.code() == std::errc::not_enough_memory) throw std::bad_alloc();
  Fail(RVK_ERROR_MODEL, "Cannot read ", path, ": ", error.code().message(), ". Check the path.");
}

class FileSource final : public Source {
 public:
  explicit FileSource(const std::string& path) {
    name = path;
    file_ = Open(path);
  }
  ~FileSource() override { Close(file_); }

  void Measure() { size = SizeOf(file_); }

  void Visit(uint64_t offset, uint64_t length, const Visitor& visit) const override {
    for (const uint64_t end = offset + length; offset < end;) {
      const uint64_t start = offset / kGranule * kGranule, stop = std::min(start + kWindow, end);
      const std::shared_ptr<void> window = MapWindow(start, stop);
      visit({static_cast<const char*>(window.get()) + (offset - start), stop - offset});
      offset = stop;
    }
  }

 private:
  std::shared_ptr<void> MapWindow(uint64_t start, uint64_t stop) const try {
    // Reading a mapping beyond the file's end would end the process.
    if (SizeOf(file_) < stop)
      Fail(RVK_ERROR_MODEL, name, " was cut short after it was opened. Load it again.");
    return Map(file_, start, stop - start);
  } catch (const std::system_error& error) {
    CannotRead(name, error);
  }

  Handle file_;
};

class MemorySource final : public Source {
 public:
  explicit MemorySource(std::vector<std::string_view> pieces) : pieces_(std::move(pieces)) {
    for (std::string_view piece : pieces_) ends_.push_back(size += piece.size());
  }

  void Visit(uint64_t offset, uint64_t length, const Visitor& visit) const override {
    while (length) {
      const size_t index = std::upper_bound(ends_.begin(), ends_.end(), offset) - ends_.begin();
      const std::string_view piece = pieces_[index];
      const auto part = piece.substr(piece.size() - (ends_[index] - offset), std::min(length, kWindow));
      visit(part);
      offset += part.size();
      length -= part.size();
    }
  }

 private:
  std::vector<std::string_view> pieces_;
  std::vector<uint64_t> ends_;
};

}  // namespace

std::unique_ptr<Source> Source::File(const std::string& path) try {
  auto source = std::make_unique<FileSource>(path);
  source->Measure();
  return source;
} catch (const std::system_error& error) {
  CannotRead(path, error);
}

std::unique_ptr<Source> Source::Memory(std::vector<std::string_view> pieces, std::string name) {
  auto source = std::make_unique<MemorySource>(std::move(pieces));
  source->name = std::move(name);
  return source;
}

std::string Source::Read(uint64_t offset, uint64_t length) const {
  std::string bytes;
  bytes.reserve(length);
  Visit(offset, length, [&](std::string_view part) { bytes += part; });
  return bytes;
}

}  // namespace rvk
