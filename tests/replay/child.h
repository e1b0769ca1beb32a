#pragma once

#include <sys/types.h>

#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "lib/base/unique_fd.h"
#include "tests/replay/link.h"
#include "tests/replay/node.h"

namespace kvsafe::replay {

using Bytes = std::vector<std::byte>;

// What the prefill process keeps between calls.
struct PrefillSide {
  std::string key_file;
  std::optional<Link> link;
  std::optional<Node> node;
  Bytes manifest;  // Of the last prompt that the host's own transport sent.
};

// The prefill process. It is a fork of this one, so a function has the same address in both, and
// an act can say in place what the other side does. It dies with this process, however that ends.
class Child {
 public:
  // Make only one, before any thread starts.
  explicit Child(const std::string& key_file);
  ~Child();

  pid_t pid() const { return pid_; }

  // Runs `function(PrefillSide&)` there, and returns or throws what it does. It may capture only
  // plain values, and return nothing, a plain value or Bytes.
  template <typename Function>
  auto call(Function function) {
    using Result = std::invoke_result_t<Function, PrefillSide&>;
    const Bytes result = exchange(&run<Function>, encode(function));
    if constexpr (!std::is_void_v<Result>) return decode<Result>(result);
  }

  // Lets it end by itself, so that a sanitizer can have its say. Returns whether it exited with 0.
  bool finish();

 private:
  using Entry = Bytes (*)(PrefillSide&, const Bytes& function);

  static Bytes encode(Bytes bytes) { return bytes; }

  template <typename T>
  static Bytes encode(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    const auto bytes = std::as_bytes(std::span(&value, 1));
    return {bytes.begin(), bytes.end()};
  }

  template <typename T>
  static T decode(const Bytes& bytes) {
    if constexpr (std::is_same_v<T, Bytes>) {
      return bytes;
    } else {
      std::array<std::byte, sizeof(T)> array{};
      std::memcpy(array.data(), bytes.data(), sizeof(T));
      return std::bit_cast<T>(array);
    }
  }

  template <typename Function>
  static Bytes run(PrefillSide& side, const Bytes& function) {
    if constexpr (std::is_void_v<std::invoke_result_t<Function, PrefillSide&>>) {
      decode<Function>(function)(side);
      return {};
    } else {
      return encode(decode<Function>(function)(side));
    }
  }

  Bytes exchange(Entry entry, const Bytes& function);
  void serve(const std::string& key_file);

  UniqueFd socket_;
  pid_t pid_ = 0;
};

}  // namespace kvsafe::replay
