#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <optional>

#include "tools/kvsafe/commands.h"
#include "tools/kvsafe/encoder.h"
#include "tools/kvsafe/line_reader.h"
#include "tools/kvsafe/lists.h"
#include "tools/kvsafe/monitor.h"
#include "tools/kvsafe/node.h"
#include "tools/kvsafe/printer.h"
#include "tools/kvsafe/stop_signal.h"
#include "tools/kvsafe/window.h"

namespace kvsafe::cli {
namespace {

// By then every request has ended, so this waits only for pages.
constexpr uint32_t kDrainTimeoutMs = 30'000;

Request parse_line(const LineReader::Line& line, const RequestSettings& settings) {
  if (line.size_bytes > LineReader::kMaxLineBytes) {
    throw Failure(KVSAFE_E_INVALID_ARGUMENT,
                  fmt::format("its {} bytes exceed the limit of {} for a line", line.size_bytes,
                              LineReader::kMaxLineBytes));
  }
  return parse_request(line.text, settings);
}

// Moves requests from the input through the window to the printer, on one thread.
class Pipeline {
 public:
  // `input` may be null.
  Pipeline(LineReader* input, const RequestSettings& settings, Window& window, Printer& printer,
           Console& console)
      : input_(input), settings_(settings), window_(window), printer_(printer), console_(console) {}

  ExitStatus run() {
    for (;;) {
      if (!is_stopping_ && (stop_is_requested() || printer_.output_is_lost())) stop();
      submit_lines();
      window_.print_to(printer_);
      if (window_.empty() && !has_input()) break;
      if (!is_stopping_ && printer_.output_is_lost()) continue;
      wait();
    }
    if (input_status_ == ExitStatus::kSomeFailed && !printer_.output_is_lost()) {
      console_.say(fmt::format("stopped; no request after line {} was run", last_line_number_));
    }
    return std::max(input_status_, printer_.exit_status());
  }

 private:
  bool has_input() const { return input_ && !input_->is_exhausted(); }
  bool can_submit() const { return has_input() && input_->has_line() && window_.has_room(); }

  void submit_lines() {
    while (can_submit() && !stop_is_requested()) {
      const LineReader::Line line = input_->take_line();
      last_line_number_ = line.number;
      window_.submit(line.number, [&] { return parse_line(line, settings_); });
    }
  }

  void wait() {
    const bool wants_input = has_input() && !input_->has_line();
    std::array<pollfd, 4> watched = {{
        {window_.events_fd(), POLLIN, 0},
        {wants_input ? input_->fd() : -1, POLLIN, 0},
        {printer_.output_is_lost() ? -1 : STDOUT_FILENO, 0, 0},  // For the end of a pipe's reader.
        {is_stopping_ ? -1 : stop_signal_fd(), POLLIN, 0},
    }};
    if (::poll(watched.data(), watched.size(), can_submit() ? 0 : -1) <= 0) return;
    const auto& [events, input, output, signal] = watched;
    if (events.revents != 0) window_.take_events();
    if (input.revents != 0) read_input();
    if (output.revents != 0 && (has_input() || !window_.empty())) printer_.lose_output();
  }

  // The requests already read still run if the rest cannot be.
  void read_input() {
    try {
      input_->read_more();
    } catch (const Failure& failure) {
      console_.say(failure.what());
      input_ = nullptr;
      input_status_ = ExitStatus::kBadUsage;
    }
  }

  void stop() {
    is_stopping_ = true;
    if (has_input()) input_status_ = ExitStatus::kSomeFailed;
    input_ = nullptr;
    window_.cancel_all();
  }

  LineReader* input_;
  const RequestSettings& settings_;
  Window& window_;
  Printer& printer_;
  Console& console_;
  bool is_stopping_ = false;
  uint64_t last_line_number_ = 0;
  ExitStatus input_status_ = ExitStatus::kSuccess;
};

Printer::Format choose_format(const GenerateCommand& command, const Encoder& encoder) {
  if (command.json) return Printer::Format::kJson;
  return encoder.failure() ? Printer::Format::kTokenIds : Printer::Format::kText;
}

}  // namespace

ExitStatus run(const GenerateCommand& command) {
  Console console;
  // A bad list is bad usage, and shows before the model loads.
  make_scope(command.settings);
  make_bias(command.settings);
  make_stops(command.settings);
  std::optional<LineReader> input;
  if (command.requests_path) input.emplace(*command.requests_path);

  Monitor monitor(command.monitor, console);

  catch_stop_signals();
  const Encoder encoder(command.node.model_path);
  if (command.prompt && encoder.failure()) throw Failure(*encoder.failure());
  const Node node = load_node(
      KVSAFE_ROLE_DECODE, command.node, encoder.tokenizer(), console,
      [] { return ExitStatus::kSomeFailed; }, monitor.queue());
  const std::jthread watching = monitor.watch(node);
  make_mask(command.settings, info_of(node).vocab_size);
  for (const std::string& address : command.prefill_addresses) {
    call(kvsafe_node_add_prefill, node.get(), address.c_str(), nullptr);
  }
  // A checkpoint without a tokenizer is ordinary; one whose tokenizer we cannot use is a surprise.
  if (const auto& failure = encoder.failure(); failure && failure->code() != KVSAFE_E_IO) {
    console.say(fmt::format("warning: replies will have ids but no text: {}", failure->what()));
  }

  Window window(node, encoder);
  Printer printer(console, choose_format(command, encoder));
  if (command.prompt) {
    window.submit(std::nullopt, [&] { return Request{*command.prompt, command.settings}; });
  }
  const ExitStatus status =
      Pipeline(input ? &*input : nullptr, command.settings, window, printer, console).run();
  printer.summarise();
  if (command.stats) console.print_error(to_json(drain_node(node, kDrainTimeoutMs, console)));
  return status;
}

}  // namespace kvsafe::cli
