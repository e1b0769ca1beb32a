#include "tools/kvsafe/window.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "tools/kvsafe/lists.h"

namespace kvsafe::cli {

void Window::Entry::give_mask() const {
  if (handle && !mask.empty()) {
    call(kvsafe_request_set_mask, handle.get(), mask.data(), mask.size());
  }
}

void Window::submit(std::optional<uint64_t> line_number, const std::function<Request()>& read) {
  const uint64_t index = first_index_ + entries_.size();
  Entry& entry = entries_.emplace_back(Entry{{.line_number = line_number}});
  try {
    auto [prompt, settings] = read();
    const Tokens tokens = encoder_.encode(std::move(prompt));
    entry.reply.prompt_tokens = tokens.size();
    const Scope scope = make_scope(settings);
    entry.mask = make_mask(settings, vocab_size_);
    const Bias bias = make_bias(settings);
    const Stops stops = make_stops(settings);
    entry.reply.stop_strings = std::move(settings.stop_strings);
    auto options = defaults<kvsafe_request_options>();
    options.scope = scope.get();
    options.max_tokens = settings.max_tokens;
    options.seed = settings.seed;
    options.temperature = settings.temperature;
    options.ignore_eos = settings.ignore_eos;
    options.timeout_ms = settings.timeout_ms;
    options.bias = bias.get();
    options.stops = stops.get();
    options.repetition_penalty = settings.repetition_penalty;
    options.frequency_penalty = settings.frequency_penalty;
    options.presence_penalty = settings.presence_penalty;
    options.top_k = settings.top_k;
    options.top_p = settings.top_p;
    options.min_p = settings.min_p;
    options.top_logprobs = settings.top_logprobs;
    options.priority = settings.priority;
    std::ranges::copy(settings.trace_id, options.trace_id);
    options.use_masks = entry.mask.empty() ? 0 : 1;
    options.mask_timeout_ms = UINT32_MAX;  // A slow reader of the output delays the masks.
    entry.handle = RequestHandle::create(kvsafe_request_submit, node_.get(), tokens.data(),
                                         tokens.size(), &options, queue_.get(), index);
    ++in_flight_;
  } catch (const Failure& failure) {
    entry.reply.reject(failure);
  }
  entry.give_mask();
}

int Window::events_fd() const {
  int fd = -1;
  call(kvsafe_queue_get_fd, queue_.get(), &fd);
  return fd;
}

void Window::take_events() {
  std::array<kvsafe_event, kMaxInFlight> events;
  for (const kvsafe_event& event : poll_events(queue_.get(), events, 0)) {
    Entry& entry = entries_.at(event.user_data - first_index_);
    entry.reply.record(event);
    if (event.kind == KVSAFE_EVENT_TOKEN) entry.give_mask();
    if (event.kind != KVSAFE_EVENT_END) continue;
    entry.handle = {};
    entry.mask = {};
    --in_flight_;
  }
}

void Window::print_to(Printer& printer) {
  for (; !entries_.empty(); entries_.pop_front(), ++first_index_) {
    const Reply& reply = entries_.front().reply;
    printer.update(reply);
    if (!reply.end) break;
  }
}

void Window::cancel_all() {
  // Releasing a request cancels it, and its end still arrives. The newest go first, so that none
  // starts on the pages that an older one has just given back.
  for (Entry& entry : std::views::reverse(entries_)) entry.handle = {};
}

}  // namespace kvsafe::cli
