#include "gpu/watcher.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "base/handle_table.h"
#include "base/thread.h"

namespace kvsafe::gpu {
namespace {

using namespace std::chrono_literals;

// The pause between polls grows by an eighth, so it adds about as much to any wait.
constexpr std::chrono::nanoseconds kShortestPause = 10us;
constexpr std::chrono::nanoseconds kLongestPause = 1ms;

}  // namespace

struct Watcher::State {
  // The last watcher's state that could not join its own thread.
  static inline std::atomic<uint64_t> orphan_id = 0;

  static void retire(uint64_t id) noexcept {
    if (const auto state = HandleTable<State>::instance().take(id)) state->stop_and_join();
  }

  void stop_and_join() noexcept {
    {
      const std::lock_guard lock(mutex);
      is_stopping = true;
    }
    changed.notify_all();
    thread.join();
  }

  void run() noexcept {
    std::unique_lock lock(mutex);
    while (!is_stopping) {
      collect();
      if (!ended.empty()) {
        complete(lock);
      } else if (pending.empty()) {
        changed.wait(lock);
      } else {
        changed.wait_for(lock, pause);
        pause = std::min(pause + pause / 8, kLongestPause);
      }
    }
    // The device may outlive this thread only for what is still pending.
    if (!pending.empty()) return;
    for (const cuda::Event event : spare_events) gpu->device().destroy(event);
    gpu.reset();
  }

  // A stream runs in order, so nothing behind a pending entry need be asked about.
  void collect() noexcept {
    std::array<Stream, 16> busy{};
    size_t busy_count = 0;
    for (auto next = pending.begin(); next != pending.end();) {
      const auto entry = next++;
      if (std::ranges::count(busy, entry->stream) > 0) continue;
      std::optional<bool> answer;
      if (entry->event != cuda::Event::kNone) {
        std::ignore = gpu->check(gpu->device().has_happened(entry->event)).map([&](bool given) {
          answer = given;
        });
      }
      if (answer.value_or(true)) {
        entry->has_happened = answer.has_value();
        ended.splice(ended.end(), pending, entry);
      } else if (busy_count < busy.size()) {
        busy[busy_count++] = entry->stream;
      }
    }
  }

  void complete(std::unique_lock<std::mutex>& lock) noexcept {
    lock.unlock();
    if (!std::ranges::all_of(ended, &Entry::has_happened)) gpu->await_everything();
    const Status health = gpu->health();
    for (Entry& entry : ended) {
      try {
        std::exchange(entry.done, {})(health ? entry.result : health);
      } catch (...) {
        gpu->note_failure("a completion that ran out of host memory");
      }
    }
    lock.lock();
    for (const Entry& entry : ended) recycle(entry.event);
    ended.clear();
    pause = kShortestPause;
    changed.notify_all();
  }

  void recycle(cuda::Event event) noexcept {
    if (event == cuda::Event::kNone) return;
    if (spare_events.size() == spare_events.capacity()) return gpu->device().destroy(event);
    spare_events.push_back(event);
  }

  // Without the lock, since the driver can block on a stream that is full.
  cuda::Event record(Stream stream) noexcept {
    std::unique_lock lock(mutex);
    const cuda::Event spare = spare_events.empty() ? cuda::Event::kNone : spare_events.back();
    if (!spare_events.empty()) spare_events.pop_back();
    lock.unlock();
    const auto event =
        spare != cuda::Event::kNone ? spare : gpu->check(gpu->device().create_event());
    if (event && gpu->check(gpu->device().record(*event, stream))) return *event;
    if (event) gpu->device().destroy(*event);
    return cuda::Event::kNone;
  }

  std::shared_ptr<Gpu> gpu;
  uint64_t id = 0;
  std::thread thread;

  std::mutex mutex;
  std::condition_variable changed;
  Note pending;
  Note ended;  // Their completions are running.
  std::vector<cuda::Event> spare_events;
  std::chrono::nanoseconds pause = kShortestPause;
  bool is_stopping = false;
};

Result<std::unique_ptr<Watcher>> Watcher::create(std::shared_ptr<Gpu> gpu) {
  constexpr size_t kMaxSpareEvents = 256;
  auto state = std::make_shared<State>();
  state->gpu = std::move(gpu);
  state->spare_events.reserve(kMaxSpareEvents);
  std::unique_ptr<Watcher> watcher(new Watcher(state));
  auto entry = HandleTable<State>::make_entry();
  KVSAFE_ASSIGN(state->thread, start_thread("kvsafe-gpu", [&self = *state] { self.run(); }));
  entry.mapped() = state;
  state->id = HandleTable<State>::instance().insert(std::move(entry));
  return watcher;
}

Watcher::~Watcher() {
  if (std::this_thread::get_id() != state_->thread.get_id()) {
    State::retire(state_->id);
    return;
  }
  {
    const std::lock_guard lock(state_->mutex);
    state_->is_stopping = true;
  }
  State::retire(State::orphan_id.exchange(state_->id));
}

void Watcher::stop_all() noexcept {
  for (const auto& entry : HandleTable<State>::instance().take_all()) {
    State& state = *entry.second;
    std::unique_lock lock(state.mutex);
    state.changed.wait_for(lock, 1s, [&] { return state.pending.empty() && state.ended.empty(); });
    lock.unlock();
    state.stop_and_join();
  }
}

void Watcher::abandon_all() noexcept { HandleTable<State>::instance().abandon(); }

Watcher::Note Watcher::prepare(Completion<> done, const void* written) {
  Note note;
  note.push_back({std::move(done), written});
  return note;
}

void Watcher::post(Note note, Stream stream, Status result) noexcept {
  // The note may complete, and this watcher be destroyed, as soon as the lock is released.
  const std::shared_ptr<State> state = state_;
  Entry& entry = note.front();
  entry.stream = stream;
  entry.result = std::move(result);
  entry.event = state->record(stream);
  const std::lock_guard lock(state->mutex);
  state->pending.splice(state->pending.end(), note);
  state->pause = kShortestPause;
  state->changed.notify_all();
}

void Watcher::follow_writes(std::span<const void* const> leases, Stream stream) noexcept {
  Gpu& gpu = *state_->gpu;
  const std::lock_guard lock(state_->mutex);
  for (const Entry& entry : state_->pending) {
    if (entry.event == cuda::Event::kNone || !entry.written || leases.empty()) continue;
    if (!leases.front() || std::ranges::binary_search(leases, entry.written)) {
      std::ignore = gpu.check(gpu.device().follow(entry.event, stream));
    }
  }
}

void Watcher::drain(Stream stream) noexcept {
  if (std::this_thread::get_id() == state_->thread.get_id()) return;
  const auto has_none = [&](const Note& entries) {
    return std::ranges::count(entries, stream, &Entry::stream) == 0;
  };
  std::unique_lock lock(state_->mutex);
  state_->changed.wait(lock, [&] {
    return state_->is_stopping || (has_none(state_->pending) && has_none(state_->ended));
  });
}

}  // namespace kvsafe::gpu
