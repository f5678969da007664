#include "run/npy.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <sstream>

namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64, kLongestHeader = 1 << 16;

// NumPy's code for a type, without the byte order.
std::string TypeCode(rvk_dtype dtype) {
  const std::string name = rvk_dtype_name(dtype);
  const bool numpy_lacks_it = dtype == RVK_BFLOAT16 || name.rfind("float8", 0) == 0;
  return (numpy_lacks_it ? 'V' : name[0]) + std::to_string(rvk_dtype_size(dtype));
}

// The text between two marks, after a key of the header's dictionary.
std::string Field(const std::string& header, const std::string& key, char open, char close) {
  const size_t at = header.find("'" + key + "'");
  const size_t start = at == header.npos ? at : header.find(open, at + key.size() + 2);
  const size_t end = start == header.npos ? start : header.find(close, start + 1);
  if (end == header.npos) throw std::runtime_error("its header has no " + key);
  return header.substr(start + 1, end - start - 1);
}

std::string ReadHeader(std::istream& file) {
  std::string start(kMagic.size() + 2, 0);
  uint32_t length = 0;
  file.read(start.data(), start.size());
  file.read(reinterpret_cast<char*>(&length), start[kMagic.size()] == 1 ? 2 : 4);
  if (!file || start.compare(0, kMagic.size(), kMagic) != 0 || length > kLongestHeader) {
    throw std::runtime_error("it is no .npy file");
  }
  std::string header(length, 0);
  if (!file.read(header.data(), length)) throw std::runtime_error("it is cut short");
  return header;
}

rvk_dtype ReadDtype(const std::string& description, rvk_dtype expected) {
  const std::string code = description.substr(!description.empty());
  if (code == TypeCode(expected)) return expected;
  for (rvk_dtype dtype = RVK_BOOL; rvk_dtype_name(dtype); ++dtype) {
    if (code == TypeCode(dtype)) return dtype;
  }
  throw std::runtime_error("its type " + description + " is no number");
}

std::vector<int64_t> ReadShape(std::string text) {
  std::replace(text.begin(), text.end(), ',', ' ');
  std::istringstream sizes(text);
  std::vector<int64_t> shape;
  while (!(sizes >> std::ws).eof()) {
    if (!(sizes >> shape.emplace_back()) || shape.back() < 0)
      throw std::runtime_error("its shape is not valid");
  }
  return shape;
}

void SwapBytes(NpyArray& array) {
  const bool is_complex = array.dtype == RVK_COMPLEX64 || array.dtype == RVK_COMPLEX128;
  const size_t width = rvk_dtype_size(array.dtype) / (is_complex ? 2 : 1);
  for (auto at = array.data.begin(); at != array.data.end(); at += width) std::reverse(at, at + width);
}

void ToRowMajor(NpyArray& array) {
  const size_t width = rvk_dtype_size(array.dtype), count = array.data.size() / width;
  std::vector<char> ordered(array.data.size());
  for (size_t from = 0; from < count; ++from) {
    size_t to = 0, rest = from;
    for (size_t size : array.shape) {
      to = to * size + rest % size;
      rest /= size;
    }
    std::memcpy(&ordered[to * width], &array.data[from * width], width);
  }
  array.data = std::move(ordered);
}

}  // namespace

NpyArray ReadNpy(const fs::path& path, rvk_dtype expected) try {
  std::error_code failure;
  const uint64_t file_size = fs::file_size(path, failure);
  if (failure) throw std::runtime_error(failure.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error(std::strerror(errno));
  const std::string header = ReadHeader(file), description = Field(header, "descr", '\'', '\'');
  NpyArray array{ReadDtype(description, expected), ReadShape(Field(header, "shape", '(', ')')), {}};
  uint64_t bytes = rvk_dtype_size(array.dtype);
  for (uint64_t size : array.shape) bytes = size && bytes > file_size / size ? file_size : bytes * size;
  if (bytes > file_size - file.tellg()) throw std::runtime_error("it is cut short");
  array.data.resize(bytes);
  if (!file.read(array.data.data(), bytes)) throw std::runtime_error("it is cut short");
  if (description[0] == '>') SwapBytes(array);
  if (Field(header, "fortran_order", ':', 'e').find("Tru") != header.npos) ToRowMajor(array);
  return array;
} catch (const std::runtime_error& error) {
  throw std::runtime_error("Cannot read " + path.u8string() + ": " + error.what() +
                           ". Give a file that numpy.save wrote.");
}

void WriteNpy(const fs::path& path, const rvk_array& array) {
  size_t bytes = rvk_dtype_size(array.dtype);
  std::string header = "{'descr': '<" + TypeCode(array.dtype) + "', 'fortran_order': False, 'shape': (";
  for (size_t axis = 0; axis < array.rank; ++axis) {
    header += std::to_string(array.shape[axis]) + ", ";
    bytes *= array.shape[axis];
  }
  header += ")}";
  // The version, the length and a newline join the magic and the dictionary.
  header.append(kHeaderAlignment - (kMagic.size() + 5 + header.size()) % kHeaderAlignment, ' ') += '\n';

  // An old file stays until the new one is whole.
  const fs::path partial = fs::path(path) += ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << kMagic << '\1' << '\0' << char(header.size()) << char(header.size() >> 8) << header;
  file.write(static_cast<const char*>(array.data), bytes);
  file.close();
  std::error_code failure(file ? 0 : errno ? errno : EIO, std::generic_category()), ignored;
  if (!failure) fs::rename(partial, path, failure);
  if (!failure) return;
  fs::remove(partial, ignored);
  throw std::runtime_error("Cannot write " + path.u8string() + ": " + failure.message() +
                           ". Choose another folder.");
}
