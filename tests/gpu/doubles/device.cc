#include "tests/gpu/doubles/device.h"

#include <algorithm>
#include <utility>

namespace kvsafe::doubles {

using namespace std::chrono_literals;

Device& Device::instance() {
  static Device& device = *new Device;  // A host may exit with a context still retained.
  return device;
}

void Device::retain() {
  const std::lock_guard lock(lifetime_);
  if (retain_count_++ > 0) return;
  is_stopping_ = false;
  thread_ = std::thread([this] { run(); });
}

void Device::release() {
  const std::lock_guard lock(lifetime_);
  if (--retain_count_ > 0) return;
  await_all();
  {
    const std::lock_guard queues(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

Queue& Device::queue_of(CUstream stream) {
  const bool is_default = !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  return is_default ? queues_.front() : *reinterpret_cast<Queue*>(stream);
}

CUstream Device::create_queue(CUcontext context) {
  const std::lock_guard lock(mutex_);
  return reinterpret_cast<CUstream>(&queues_.emplace_back(Queue{context}));
}

void Device::destroy_queue(CUstream stream) {
  const std::lock_guard lock(mutex_);
  queue_of(stream).is_destroyed = true;
}

CUcontext Device::context_of(CUstream stream) {
  const std::lock_guard lock(mutex_);
  return queue_of(stream).context;
}

// Most work is prompt, and some is late enough for a host that does not wait to get ahead of it.
void Device::enqueue(CUstream stream, Work work) {
  const std::lock_guard lock(mutex_);
  Queue& queue = queue_of(stream);
  if (queue.capture) return queue.capture->push_back(std::move(work));
  const std::chrono::microseconds delay(random_() % 8 == 0 ? random_() % 1000 : 0);
  queue.entries.push_back({std::move(work), std::chrono::steady_clock::now() + delay});
  changed_.notify_all();
}

std::shared_ptr<std::atomic<bool>> Device::mark(CUstream stream) {
  auto reached = std::make_shared<std::atomic<bool>>(false);
  enqueue(stream, [reached] { return *reached = true; });
  return reached;
}

void Device::await(const std::atomic<bool>& mark) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return mark || (is_crashed_ && !is_running_work_); });
}

void Device::await_all() {
  std::vector<std::shared_ptr<std::atomic<bool>>> marks;
  {
    const std::lock_guard lock(mutex_);
    for (Queue& queue : queues_) {
      if (queue.entries.empty()) continue;
      auto reached = marks.emplace_back(std::make_shared<std::atomic<bool>>(false));
      queue.entries.push_back({[reached] { return *reached = true; }});
    }
  }
  for (const auto& reached : marks) await(*reached);
}

void Device::begin_capture(CUstream stream) {
  const std::lock_guard lock(mutex_);
  queue_of(stream).capture.emplace();
  ++capture_count_;
}

std::vector<Work> Device::end_capture(CUstream stream) {
  const std::lock_guard lock(mutex_);
  --capture_count_;
  return *std::exchange(queue_of(stream).capture, {});
}

bool Device::is_capturing(CUstream stream) {
  const std::lock_guard lock(mutex_);
  return queue_of(stream).capture.has_value();
}

void Device::set_crashed(bool is_crashed) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !is_running_work_; });
  is_crashed_ = is_crashed;
  for (Queue& queue : queues_) queue.entries.clear();
  changed_.notify_all();
}

void Device::run() {
  std::unique_lock lock(mutex_);
  while (!is_stopping_) {
    queues_.remove_if(
        [](const Queue& queue) { return queue.is_destroyed && queue.entries.empty(); });
    std::vector<Queue*> busy;
    for (Queue& queue : queues_) {
      if (!queue.entries.empty()) busy.push_back(&queue);
    }
    std::ranges::shuffle(busy, random_);
    if (busy.empty()) {
      changed_.wait(lock);
    } else if (std::ranges::none_of(busy, [&](Queue* queue) { return try_first(*queue, lock); })) {
      changed_.wait_for(lock, 100us);
    }
  }
}

bool Device::try_first(Queue& queue, std::unique_lock<std::mutex>& lock) {
  if (queue.entries.empty() || queue.entries.front().due > std::chrono::steady_clock::now()) {
    return false;
  }
  const Work& work = queue.entries.front().work;
  is_running_work_ = true;
  lock.unlock();
  const bool is_done = is_crashed_ || work();
  lock.lock();
  is_running_work_ = false;
  if (is_done) queue.entries.pop_front();
  changed_.notify_all();
  return is_done;
}

}  // namespace kvsafe::doubles
