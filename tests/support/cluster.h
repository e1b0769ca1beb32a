#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "node/machine.h"
#include "tests/support/matchers.h"
#include "tests/support/sim_carriers.h"
#include "tests/support/test_pool.h"

namespace kvsafe {

using namespace std::chrono_literals;

// Runs the toy model. A step writes its pages at its very end, the worst moment for a cancel.
class SimRunner final : public Runner {
 public:
  static constexpr std::chrono::milliseconds kStepTime{10};

  SimRunner(SimLoop& loop, const kvsafe_layout& layout) : loop_(loop), layout_(layout) {}
  void submit(const RunnerStep& step, Completion<> done) override;

  Duration step_time = kStepTime;
  Duration token_time{};  // Added for each token of a step.
  // Called in place of the model, if set.
  std::function<Status(const kvsafe_step&)> kernel;
  uint64_t steps_started = 0;
  uint64_t largest_batch = 0;

 private:
  SimLoop& loop_;
  const kvsafe_layout& layout_;
};

struct NodeSpec {
  PoolSpec pool;
  uint64_t chunk_tokens = 8;
  uint64_t max_running = 256;
  uint64_t max_requests = 4096;
  std::vector<Token> stop_tokens;
  std::string arithmetic = "toy";
  uint64_t slice_logits = ServingSettings().slice_logits;
  TransportSpec transports;
  Quota tenant_quota;
  bool shares_prefixes = true;
};

// A pool's copies in and out, which a test can hold up.
struct HeldCopies {
  void let_go();

  bool is_holding = false;
  std::deque<Task> held;
};

// What the host has heard of a request.
struct Reply {
  RequestId id;
  bool accepted = false;
  std::vector<Token> tokens;
  std::vector<std::vector<float>> logits;
  std::vector<Outcome> ends;
};

// The real state machines of one process, on a poisoned pool.
class SimNode final : private Noticeboard {
 public:
  SimNode(SimClock& clock, SimSwitch& fabric, std::string name, std::optional<Role> role,
          const NodeSpec& spec);
  ~SimNode() override { kill(); }

  // As SIGKILL.
  void kill();

  const Reply& submit(Prompt prompt, const GenerateOptions& options);
  kvsafe_stats stats() const { return machine->stats(); }
  Scheduler& scheduler() const { return machine->scheduler(); }
  Transfers& transfers() const { return machine->transfers(); }
  // How many lines of its log have these words.
  size_t logged(std::string_view words) const;

  std::string address;
  std::shared_ptr<SimLoop> loop;
  HeldCopies copies;
  TestPool pool;
  SimRunner runner;
  std::optional<SimNetwork> network;
  std::optional<SimCarriers> carriers;
  std::unique_ptr<Machine> machine;
  std::vector<std::string> log;
  std::vector<Notice> notices;
  std::list<Reply> replies;

 private:
  void post(const Notice& notice) override { notices.push_back(notice); }

  SystemEntropy entropy_;
};

// Simulated processes in virtual time. Every test ends with an audit of each of their pages.
class Cluster : public testing::Test {
 protected:
  SimNode& start_prefill(const NodeSpec& spec = {}, std::string address = "prefill:1");
  // It knows every prefill node that has been started.
  SimNode& start_decode(const NodeSpec& spec = {});
  SimNode& start_endpoint(std::string address, const PoolSpec& pool = {},
                          const TransportSpec& transports = {});

  const Outcome& await(const Reply& reply);
  // Runs a request, which must be exact, and lets its pages reach the cache.
  const Outcome& serve(SimNode& decode, const Prompt& prompt,
                       const GenerateOptions& options = {.max_tokens = 1});
  void run_until(const std::function<bool()>& done);

  // Every request has ended once, and every page is back with no owner, or idle in the cache.
  void expect_at_rest();
  void TearDown() override;

  SimClock clock;
  // Off, so that a test which repeats a prompt computes and moves it each time.
  bool has_prefix_caches = false;

 private:
  NodeSpec adjusted(NodeSpec spec) const;

  SimSwitch fabric_;
  std::vector<std::string> prefill_addresses_;
  std::list<SimNode> nodes_;
};

class CachingCluster : public Cluster {
 protected:
  CachingCluster() { has_prefix_caches = true; }
};

// Compare with the same request run alone, in one step, on a fresh pool.
testing::AssertionResult is_exact(const Reply& reply, const Prompt& prompt,
                                  const GenerateOptions& options);
testing::AssertionResult is_exact_prefix(const Reply& reply, const Prompt& prompt,
                                         const GenerateOptions& options);

testing::AssertionResult ended_as(const Outcome& outcome, State state, Code reason,
                                  std::initializer_list<std::string_view> words = {});

// Lets `edit` change or, by returning false, lose each message of one type that `node` sends.
template <typename Message>
void tamper_with(SimNode& node, std::function<bool(Message&, Frame&)> edit) {
  node.network->tamper = [edit = std::move(edit)](Frame& frame) {
    if (frame.channel == static_cast<uint8_t>(Channel::kServing)) return true;
    message::Any any = message::decode(frame.body).value();
    auto* message = std::get_if<Message>(&any);
    if (!message) return true;
    const Bytes before = frame.body;
    const bool keep = edit(*message, frame);
    if (frame.body == before) frame.body = message::encode(any);
    return keep;
  };
}

}  // namespace kvsafe
