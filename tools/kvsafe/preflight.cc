#include "tools/kvsafe/preflight.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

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
    share_ = fmt::format("{}% ", 100 * event.progress / event.progress_total);
  }

  void show() {
    const auto elapsed = std::chrono::floor<std::chrono::seconds>(Clock::now() - began_);
    const std::string line = fmt::format("checking: {}after {} s", share_, elapsed.count());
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
  std::string share_;  // A link check has none to report.
};

std::optional<kvsafe_event> next_event(const Queue& queue) {
  kvsafe_event event;
  if (poll_events(queue.get(), {&event, 1}, kPollIntervalMs).empty()) return std::nullopt;
  return event;
}

}  // namespace

ExitStatus run_preflight(NodeOptions options, const std::vector<std::string>& prefill_addresses,
                         uint32_t flags, CheckReport& report, Console& console) {
  const auto cancel = [&report] {
    return report.finish(KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED, "a signal stopped it");
  };

  // A short pool is then a failed check among the others, and not a refusal to start.
  options.allow_short_pool = true;
  catch_stop_signals();
  const Node node = load_node(KVSAFE_ROLE_DECODE, options, {}, console, cancel);
  for (const std::string& address : prefill_addresses) {
    uint32_t number = 0;
    call(kvsafe_node_add_prefill, node.get(), address.c_str(), &number);
    report.name_prefill(number, address);
  }

  const auto queue = Queue::create(kvsafe_queue_create);
  auto wanted = defaults<kvsafe_preflight_options>();
  wanted.flags = flags;
  const auto preflight =
      Preflight::create(kvsafe_preflight_start, node.get(), &wanted, queue.get(), 0);
  Progress progress(console);
  while (!stop_is_requested() && !report.output_is_lost()) {
    const std::optional<kvsafe_event> event = next_event(queue);
    report.update(read_checks(kvsafe_preflight_get_checks, preflight.get()));
    if (event && event->kind == KVSAFE_EVENT_END) {
      return report.finish(event->state, event->reason, event->message);
    }
    if (event) progress.record(*event);
    progress.show();
  }
  return cancel();  // Releasing the preflight stops it on every node.
}

ExitStatus run(const PreflightCommand& command) {
  Console console;
  CheckReport report(console, command.json);
  return run_preflight(command.node, command.prefill_addresses, 0, report, console);
}

}  // namespace kvsafe::cli
