#pragma once

#include <list>
#include <memory>

#include "base/function.h"
#include "gpu/gpu.h"

namespace kvsafe::gpu {

// The lifetime guarantee on a device: it keeps a completion, and so the pins in that, until a
// stream has passed some point. Its thread polls events while any is pending, since waiting for one
// would let a stalled stream hold up all the others. Thread-safe.
class Watcher {
  struct Entry {
    Completion<> done;
    const void* written;
    Stream stream = nullptr;
    cuda::Event event = cuda::Event::kNone;  // kNone if none could be recorded.
    bool has_happened = false;
    Status result;
  };

 public:
  // A completion that is ready to be posted, which then cannot fail.
  using Note = std::list<Entry>;

  static Result<std::unique_ptr<Watcher>> create(std::shared_ptr<Gpu> gpu);
  // Nothing is pending, since that would keep the watcher's owner alive. It may be destroyed by one
  // of its own completions.
  ~Watcher();

  // For dlclose(): stops every watcher's thread, and leaks what stays pending for a second more.
  static void stop_all() noexcept;
  // For a child of fork(), which has none of those threads.
  static void abandon_all() noexcept;

  // `written` names a lease, if the note follows a host's write to it.
  static Note prepare(Completion<> done, const void* written = nullptr);
  // Completes the note with `result`, or the device's failure, once the stream's present work has
  // stopped. A stream here is never null.
  void post(Note note, Stream stream, Status result = {}) noexcept;

  // For work that `enqueue` puts on the stream. It must not throw once it has done so.
  template <typename Enqueue>
  void run(Stream stream, Completion<> done, Enqueue enqueue) {
    Note note = prepare(std::move(done));
    post(std::move(note), stream, enqueue());
  }

  // Makes the stream wait for the pending writes to those leases, which are sorted. Null stands for
  // all.
  void follow_writes(std::span<const void* const> leases, Stream stream) noexcept;
  // Blocks until the stream's notes have completed, with those that they lead to.
  void drain(Stream stream) noexcept;

 private:
  struct State;
  explicit Watcher(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const std::shared_ptr<State> state_;
};

}  // namespace kvsafe::gpu
