#include "tools/kvsafe/monitor.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <span>
#include <system_error>

#include "tools/kvsafe/json.h"

namespace kvsafe::cli {
namespace {

constexpr std::chrono::seconds kMetricsInterval(1);
constexpr int32_t kEventWaitMs = 100;

[[noreturn]] void fail_to_write(const std::string& path, int number) {
  throw Failure(KVSAFE_E_IO,
                fmt::format("cannot write {}: {}", path, std::generic_category().message(number)));
}

// Gives zero, or an errno value.
int write_once(int fd, std::string_view text) {
  const ssize_t written = ::write(fd, text.data(), text.size());
  if (written < 0) return errno;
  return written == std::ssize(text) ? 0 : ENOSPC;
}

std::string read_metrics(kvsafe_node node) {
  return read_all<std::string>(
      [&](auto... rest) { return kvsafe_node_get_metrics(node, rest...); });
}

// By a rename, so that a scraper never reads half of it.
void replace_file(const std::string& path, std::string_view text) {
  const std::string draft = fmt::format("{}.{}.tmp", path, ::getpid());
  const int fd = ::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
  if (fd < 0) fail_to_write(path, errno);
  int failure = write_once(fd, text);
  ::close(fd);
  if (failure == 0 && ::rename(draft.c_str(), path.c_str()) != 0) failure = errno;
  if (failure == 0) return;
  ::unlink(draft.c_str());
  fail_to_write(path, failure);
}

// Hashes are strings, since many readers of JSON keep only 53 bits of a number.
std::string to_json_line(const kvsafe_event& event) {
  Json line = {{"sequence", event.sequence}};
  if (event.kind == KVSAFE_EVENT_AUDIT) {
    line["event"] = "audit";
    line["reason"] = kvsafe_code_name(event.reason);
    line["request_id"] = event.request_id;
    line["trace_id"] = fmt::format("{:02x}", fmt::join(event.trace_id, ""));
    line["message"] = event.message;
  } else {
    line["event"] = event.kind == KVSAFE_EVENT_PAGE_STORED ? "page_stored" : "page_removed";
    line["page_hash"] = fmt::format("{:016x}", event.page_hash);
    line["parent_hash"] = fmt::format("{:016x}", event.parent_hash);
  }
  return to_text(line) + '\n';
}

}  // namespace

Monitor::Monitor(const MonitorOptions& options, Console& console)
    : options_(options), console_(console) {
  if (const auto& path = options.metrics_path) {
    std::error_code ignored;
    if (const auto status = std::filesystem::symlink_status(*path, ignored);
        exists(status) && !is_regular_file(status)) {
      throw Failure(
          KVSAFE_E_INVALID_ARGUMENT,
          fmt::format("--metrics-file would replace {}, which is not a plain file", *path));
    }
    replace_file(*path, "");
  }
  if (const auto& path = options.events_path) {
    // For reading too, so that a pipe may have no reader yet, and may change readers.
    events_fd_ = ::open(path->c_str(), O_RDWR | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0600);
    if (events_fd_ < 0) fail_to_write(*path, errno);
  }
}

Monitor::~Monitor() {
  if (events_fd_ >= 0) ::close(events_fd_);
}

// It warns when writing starts to fail, and not each time.
template <typename Write>
void Monitor::attempt(bool& has_failed, Write write) {
  try {
    write();
    has_failed = false;
  } catch (const std::exception& failure) {
    if (!std::exchange(has_failed, true)) console_.log(fmt::format("warning: {}", failure.what()));
  }
}

std::jthread Monitor::watch(const Node& node) {
  if (!options_.metrics_path && !options_.events_path) return {};
  return std::jthread([this, &node](const std::stop_token& stop) {
    Clock::time_point metrics_due;
    bool metrics_failed = false;
    for (bool is_last = false; !is_last;) {
      is_last = stop.stop_requested();
      if (is_last || Clock::now() >= metrics_due) {
        attempt(metrics_failed, [&] { write_metrics(node); });
        metrics_due = Clock::now() + kMetricsInterval;
      }
      while (write_events(is_last ? 0 : kEventWaitMs) && is_last) {
      }
    }
  });
}

void Monitor::write_metrics(const Node& node) const {
  if (!options_.metrics_path) return;
  replace_file(*options_.metrics_path, read_metrics(node.get()));
}

// A line that does not fit a pipe is lost whole, and leaves a gap in `sequence`.
bool Monitor::write_events(int32_t timeout_ms) {
  std::array<kvsafe_event, 64> events;
  size_t count = 0;
  kvsafe_queue_poll(queue_.get(), events.data(), events.size(), sizeof(kvsafe_event), &count,
                    timeout_ms, nullptr);
  for (const kvsafe_event& event : std::span(events).first(count)) {
    attempt(events_failed_, [&] {
      const int failure = write_once(events_fd_, to_json_line(event));
      if (failure != 0) fail_to_write(options_.events_path.value(), failure);
    });
  }
  return count == events.size();
}

}  // namespace kvsafe::cli
