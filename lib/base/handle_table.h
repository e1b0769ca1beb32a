#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <utility>

namespace kvsafe {

// Never zero, never repeated, and unlike those of another process or another load of the library.
uint64_t next_handle_id();
// For a child of fork(), whose ids would otherwise be those that its parent makes next.
void restart_handle_ids() noexcept;

// The live objects of one kind that the host knows by id.
template <typename T>
class HandleTable {
 public:
  // Never destroyed, since the host's threads may still call in while the process exits. An empty
  // table holds no memory, so unloading the library leaks nothing.
  static HandleTable& instance() { return *instance_; }

  // A place in the table that is not in it. Putting it in cannot fail.
  using Entry = typename std::map<uint64_t, std::shared_ptr<T>>::node_type;

  // With a new id, and no object yet.
  static Entry make_entry() {
    std::map<uint64_t, std::shared_ptr<T>> one{{next_handle_id(), nullptr}};
    return one.extract(one.begin());
  }

  // Returns its id.
  uint64_t insert(Entry entry) noexcept {
    const std::lock_guard lock(mutex_);
    return objects_.insert(std::move(entry)).position->first;
  }

  uint64_t add(std::shared_ptr<T> object) {
    Entry entry = make_entry();
    entry.mapped() = std::move(object);
    return insert(std::move(entry));
  }

  // Null if there is none.
  std::shared_ptr<T> find(uint64_t id) const {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(id);
    return found == objects_.end() ? nullptr : found->second;
  }

  // Empty if there is none; of two racing callers, one gets it.
  Entry extract(uint64_t id) {
    const std::lock_guard lock(mutex_);
    return objects_.extract(id);
  }

  // Likewise, but only the object.
  std::shared_ptr<T> take(uint64_t id) {
    const Entry entry = extract(id);
    return entry ? std::move(entry.mapped()) : nullptr;
  }

  std::map<uint64_t, std::shared_ptr<T>> take_all() {
    const std::lock_guard lock(mutex_);
    return std::exchange(objects_, {});
  }

  // For a child of fork(): forgets every object, and the lock, without touching either.
  void abandon() noexcept { new (this) HandleTable; }

 private:
  HandleTable() = default;

  static HandleTable* const instance_;

  mutable std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<T>> objects_;
};

// Made when the library loads, since a child of fork() could inherit a first use that is half done.
template <typename T>
HandleTable<T>* const HandleTable<T>::instance_ = [] {
  alignas(HandleTable) static std::byte storage[sizeof(HandleTable)];
  return new (storage) HandleTable;
}();

}  // namespace kvsafe
