#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace kvsafe {

// Never zero, never repeated, and unlike those of another process or another load of the library.
uint64_t next_handle_id();

// The live objects of one kind that the host knows by id.
template <typename T>
class HandleTable {
 public:
  // Never destroyed, since the host's threads may still call in while the process exits. An empty
  // table holds no memory, so unloading the library leaks nothing.
  static HandleTable& instance() {
    alignas(HandleTable) static std::byte storage[sizeof(HandleTable)];
    static HandleTable& table = *new (storage) HandleTable;
    return table;
  }

  uint64_t add(std::shared_ptr<T> object) {
    const uint64_t id = next_handle_id();
    const std::lock_guard lock(mutex_);
    objects_.emplace(id, std::move(object));
    return id;
  }

  // Null if there is none.
  std::shared_ptr<T> find(uint64_t id) const {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(id);
    return found == objects_.end() ? nullptr : found->second;
  }

  // Null if there is none; of two racing callers, one gets the object.
  std::shared_ptr<T> take(uint64_t id) {
    const std::lock_guard lock(mutex_);
    auto node = objects_.extract(id);
    return node ? std::move(node.mapped()) : nullptr;
  }

  std::map<uint64_t, std::shared_ptr<T>> take_all() {
    const std::lock_guard lock(mutex_);
    return std::exchange(objects_, {});
  }

 private:
  HandleTable() = default;

  mutable std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<T>> objects_;
};

}  // namespace kvsafe
