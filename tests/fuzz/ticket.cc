// A ticket's bytes, and then steps that use it between two endpoints in virtual time. The input is
// the ticket's size in one byte, the ticket, and the steps.

#include "transfer/ticket.h"

#include <list>

#include "tests/fuzz/process.h"
#include "tests/fuzz/script.h"

namespace kvsafe::fuzz {
namespace {

using namespace std::chrono_literals;

enum class Action { kOffer, kPull, kWait, kAbortOffer, kAbortPull, kRefuse, kRestart, kCount };

constexpr const char* kSource = "source:1";
constexpr uint64_t kPromptTokens = 6;
constexpr Duration kRestartTime = 5ms;  // What the last process sent has arrived by then.

class Exchange {
 public:
  explicit Exchange(const Ticket& ticket) : ticket_(ticket) { start_source(); }

  void perform(Choices& choices) {
    const Error why{Code::kCancelled, "the host gave up"};
    Transfers& ours = destination_.machine->transfers();
    switch (choices.kind<Action>()) {
      case Action::kOffer:
        return offer(prompt_of(kPromptTokens, choices.below(2)));
      case Action::kPull:
        return pull(prompt_of(kPromptTokens, choices.below(2)));
      case Action::kWait:
        return wait(choices.one_of<Duration>({10ms, 1us, 1ms, 1s, 31s}));
      case Action::kAbortOffer:
        return source_->machine->transfers().offers.abort(ticket_, why);
      case Action::kAbortPull:
        return ours.pulls.abort(ticket_, why);
      case Action::kRefuse:
        return ours.pulls.refuse(ours.peers.dial(kSource), ticket_, why);
      case Action::kRestart:
        stop_source();
        return start_source();
      case Action::kCount:
        return;
    }
  }

  // Returns whether KV moved.
  bool finish() {
    stop_source();
    wait(10ms);
    for (const int count : end_counts_) require(count == 1, "each transfer ends once");
    destination_.require_at_rest();
    return verified_count_ > 0;
  }

 private:
  void start_source() {
    wait(kRestartTime);
    source_.emplace(clock_, fabric_, kSource, std::nullopt, spec_);
    // A source cannot tell that a ticket from a clock ahead of its own was used before it started.
    if (source_->loop->wall_time() <= ticket_.issued()) is_used_ = false;
  }

  void stop_source() {
    source_->machine->stop({Code::kShuttingDown, "shutting down"});
    source_->require_at_rest();
    source_.reset();
  }

  // Heartbeats make virtual time cost real time.
  void wait(Duration duration) {
    if (clock_.now() < Instant(70s) || duration < 1s) clock_.run_for(duration);
  }

  void offer(const Prompt& prompt) {
    const Region region = source_->pool.all(0, kPromptTokens);
    Lease lease = source_->pool.claim(prompt);
    source_->pool.write(lease, region);
    Offers& offers = source_->machine->transfers().offers;
    int& ends = end_counts_.emplace_back();
    offers.open(ticket_, lease.binding(), region, [this, &ends](const Status& result) {
      ++ends;
      require(!succeeded(result) || ++finished_count_ <= verified_count_,
              "an offer finishes only if its pull has");
    });
    if (ends > 0) return;
    require(source_->loop->wall_time() <= ticket_.expires(), "an expired ticket is refused");
    require(offers.add(ticket_, source_->pool.seal(lease, region).value()).has_value(),
            "an open offer takes its seal");
  }

  void pull(const Prompt& prompt) {
    const Region region = destination_.pool.all(0, kPromptTokens);
    Lease lease = destination_.pool.claim(prompt);
    Arrival::Part into(Arrival::begin(lease, region).value());
    Transfers& transfers = destination_.machine->transfers();
    transfers.pulls.open(
        transfers.peers.dial(kSource), ticket_, std::move(into), [](const Delivery&, uint64_t) {},
        [this, region, lease = std::move(lease),
         &ends = end_counts_.emplace_back()](const Status& result) {
          ++ends;
          require(destination_.pool.is_readable(lease, 1) == succeeded(result),
                  "just a finished pull is readable");
          if (!result) return;
          require(destination_.pool.holds_fill(lease, region), "a pull gets its own request's KV");
          require(!std::exchange(is_used_, true), "a ticket works once, across restarts too");
          ++verified_count_;
        });
  }

  const PoolSpec spec_{.pool_tokens = 8 * kMaxSteps};
  Ticket ticket_;
  std::list<int> end_counts_;
  bool is_used_ = false;
  int verified_count_ = 0;
  int finished_count_ = 0;
  SimClock clock_;
  SimSwitch fabric_;
  std::optional<Process> source_;
  Process destination_{clock_, fabric_, "destination:1", std::nullopt, spec_};
};

}  // namespace

bool run(std::string_view input) {
  const size_t size = Choices(input).byte();
  input.remove_prefix(std::min<size_t>(1, input.size()));
  const Bytes bytes = copy_of(input.substr(0, size));
  const Result<Ticket> ticket = Ticket::decode(bytes);
  if (!succeeded(ticket)) return false;
  require(ticket->encode() == bytes, "a ticket has one encoding");
  require(ticket->issued() <= ticket->expires() &&
              ticket->expires() - ticket->issued() <= Ticket::kMaxLifetime,
          "a ticket's lifetime is within the limit");

  Exchange exchange(*ticket);
  for_each_step(input.substr(bytes.size()), [&](Choices& choices) { exchange.perform(choices); });
  return exchange.finish();
}

Inputs seeds() {
  using enum Action;
  struct Zeros final : Entropy {
    void fill(std::span<std::byte> /*bytes*/) override {}
  } entropy;
  SimClock clock;
  const WallTime started = clock.make_loop()->wall_time() + kRestartTime;
  const auto ticket = [&](Duration lifetime) {
    const Bytes bytes = Ticket::make(entropy, started, lifetime).value().encode();
    return static_cast<char>(bytes.size()) + text_of(bytes);
  };
  const std::string exchange = step(kOffer) + step(kPull) + step(kWait);
  return {ticket(Ticket::kDefaultLifetime) + exchange + exchange,
          ticket(Ticket::kMaxLifetime) + step(kPull) + step(kWait, 3) + step(kOffer) + step(kWait) +
              step(kRestart) + step(kWait) + exchange};
}

Inputs dictionary() { return plain_steps<Action>(); }

}  // namespace kvsafe::fuzz
