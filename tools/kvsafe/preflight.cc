#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "tools/kvsafe/check_report.h"
#include "tools/kvsafe/commands.h"
#include "tools/kvsafe/node.h"
#include "tools/kvsafe/stop_signal.h"

namespace kvsafe::cli {
namespace {

// No event announces a check, so this is how late a row can be.
constexpr int32_t kPollIntervalMs = 100;

// A live line on a terminal. A pipeline's log gets plain lines, whether or not anything has moved:
// soon at first, and then one a minute.
class Progress {
 public:
  explicit Progress(Console& console) : console_(console) {}

  void record(const kvsafe_event& event) {
    if (event.kind != KVSAFE_EVENT_PROGRESS || event.progress_total == 0) return;
    percent_ = 100 * event.progress / event.progress_total;
  }

  void show() {
    const auto elapsed = std::chrono::floor<std::chrono::seconds>(Clock::now() - began_);
    const std::string line = fmt::format("checking: {}% after {} s", percent_, elapsed.count());
    if (console_.is_interactive()) {
      console_.show_progress(line);
    } else if (elapsed >= next_line_) {
      console_.log(line);
      next_line_ = elapsed + std::min(elapsed, kLongestSilence);
    }
  }

 private:
  static constexpr std::chrono::seconds kLongestSilence{60};

  Console& console_;
  const Clock::time_point began_ = Clock::now();
  std::chrono::seconds next_line_{2};
  uint64_t percent_ = 0;
};

std::optional<kvsafe_event> next_event(const Queue& queue) {
  kvsafe_event event;
  size_t count = 0;
  call(kvsafe_queue_poll, queue.get(), &event, 1, sizeof event, &count, kPollIntervalMs);
  return count == 0 ? std::nullopt : std::optional(event);
}

// Another check may end between asking for the count and copying.
std::vector<kvsafe_check> read_checks(const Preflight& preflight) {
  std::vector<kvsafe_check> checks;
  while (true) {
    auto error = defaults<kvsafe_error>();
    size_t count = 0;
    const kvsafe_code code = kvsafe_preflight_get_checks(
        preflight.get(), checks.data(), checks.size(), sizeof(kvsafe_check), &count, &error);
    if (code == KVSAFE_OK) return checks;
    if (code != KVSAFE_E_BUFFER_TOO_SMALL) throw Failure(error);
    checks.resize(count, defaults<kvsafe_check>());
  }
}

}  // namespace

ExitStatus run(const PreflightCommand& command) {
  Console console;
  CheckReport report(console, command.json);
  const auto cancel = [&report] {
    return report.finish(KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED, "a signal stopped it");
  };

  // A short pool is then a failed check among the others, and not a refusal to start.
  NodeOptions options = command.node;
  options.allow_short_pool = true;
  catch_stop_signals();
  const Node node = load_node(KVSAFE_ROLE_DECODE, options, {}, console, cancel);
  for (const std::string& address : command.prefill_addresses) {
    uint32_t number = 0;
    call(kvsafe_node_add_prefill, node.get(), address.c_str(), &number);
    report.name_prefill(number, address);
  }

  const auto queue = Queue::create(kvsafe_queue_create);
  const auto preflight =
      Preflight::create(kvsafe_preflight_start, node.get(), nullptr, queue.get(), 0);
  Progress progress(console);
  while (!stop_is_requested() && !report.output_is_lost()) {
    const std::optional<kvsafe_event> event = next_event(queue);
    report.update(read_checks(preflight));
    if (event && event->kind == KVSAFE_EVENT_END) {
      return report.finish(event->state, event->reason, event->message);
    }
    if (event) progress.record(*event);
    progress.show();
  }
  return cancel();  // Releasing the preflight stops it on every node.
}

}  // namespace kvsafe::cli
