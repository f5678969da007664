#include "support/checksums.h"

#include <algorithm>
#include <cstring>

namespace rvk {
namespace {

constexpr size_t kCrcStride = 16;

// Table `n` gives what a byte adds to the CRC when `n` bytes follow it, so a stride needs no chain of
// lookups.
constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, kCrcStride> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

// The fractions of the cube roots of the first 64 primes (FIPS 180-4).
constexpr uint32_t kRoundConstants[] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

constexpr uint32_t Rotate(uint32_t word, int bits) { return word >> bits | word << (32 - bits); }

}  // namespace

uint32_t Crc32(std::string_view bytes, uint32_t crc) {
  crc = ~crc;
  for (; bytes.size() >= kCrcStride; bytes.remove_prefix(kCrcStride)) {
    const auto* stride = reinterpret_cast<const uint8_t*>(bytes.data());
    uint32_t next = 0;
    for (size_t i = 4; i < kCrcStride; ++i) next ^= kCrcTables[kCrcStride - 1 - i][stride[i]];
    for (size_t i = 0; i < 4; ++i) next ^= kCrcTables[kCrcStride - 1 - i][(stride[i] ^ crc >> 8 * i) & 0xFF];
    crc = next;
  }
  for (uint8_t byte : bytes) crc = crc >> 8 ^ kCrcTables[0][(crc ^ byte) & 0xFF];
  return ~crc;
}

void Sha256::Add(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t filled = length_ % block_.size(), taken = std::min(block_.size() - filled, bytes.size());
    std::memcpy(block_.data() + filled, bytes.data(), taken);
    bytes.remove_prefix(taken);
    length_ += taken;
    if (length_ % block_.size() == 0) Compress();
  }
}

Sha256::Digest Sha256::Finish() {
  const uint64_t bits = 8 * length_;
  auto add = [this](char byte) { Add({&byte, 1}); };
  add('\x80');
  while (length_ % block_.size() != block_.size() - 8) add(0);
  for (int shift = 56; shift >= 0; shift -= 8) add(static_cast<char>(bits >> shift));
  Digest digest;
  for (size_t i = 0; i < digest.size(); ++i) digest[i] = state_[i / 4] >> (24 - 8 * (i % 4));
  return digest;
}

void Sha256::Compress() {
  uint32_t words[64] = {};
  for (size_t i = 0; i < block_.size(); ++i) words[i / 4] = words[i / 4] << 8 | block_[i];
  for (int i = 16; i < 64; ++i) {
    const uint32_t early = words[i - 15], late = words[i - 2];
    words[i] = words[i - 16] + (Rotate(early, 7) ^ Rotate(early, 18) ^ early >> 3) + words[i - 7] +
               (Rotate(late, 17) ^ Rotate(late, 19) ^ late >> 10);
  }
  auto [a, b, c, d, e, f, g, h] = state_;
  for (int i = 0; i < 64; ++i) {
    const uint32_t first = h + (Rotate(e, 6) ^ Rotate(e, 11) ^ Rotate(e, 25)) + ((e & f) ^ (~e & g)) +
                           kRoundConstants[i] + words[i];
    const uint32_t second = (Rotate(a, 2) ^ Rotate(a, 13) ^ Rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
  }
  const uint32_t mixed[] = {a, b, c, d, e, f, g, h};
  for (size_t i = 0; i < state_.size(); ++i) state_[i] += mixed[i];
}

}  // namespace rvk
