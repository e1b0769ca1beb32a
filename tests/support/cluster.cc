#include "tests/support/cluster.h"

#include <algorithm>

namespace kvsafe {
namespace {

class Recorder final : public Recipient {
 public:
  explicit Recorder(Reply& reply) : reply_(reply) {}

  void on_accepted() override { reply_.accepted = true; }
  Status on_token(const Sample& sample, std::string_view /*text*/) override {
    EXPECT_TRUE(reply_.accepted && reply_.ends.empty());
    reply_.tokens.push_back(sample.token);
    reply_.logits.emplace_back(sample.logits.begin(), sample.logits.end());
    return {};
  }
  void on_end(const Outcome& outcome) override { reply_.ends.push_back(outcome); }

 private:
  Reply& reply_;
};

class HoldingMemory final : public Memory {
 public:
  explicit HoldingMemory(HeldCopies& copies) : copies_(copies) {}

  bool is_host() const override { return true; }
  void fill(Slots slots, std::byte value, Stream stream) override {
    host_->fill(std::move(slots), value, stream);
  }
  void digest(Slots slots, Stream stream, Completion<std::vector<uint64_t>> done) override {
    host_->digest(std::move(slots), stream, std::move(done));
  }
  void gather(Slots slots, Buffer into, Stream /*stream*/, Completion<> done) override {
    start(&Memory::gather, std::move(slots), std::move(into), std::move(done));
  }
  void scatter(Slots slots, Buffer from, Stream /*stream*/, Completion<> done) override {
    start(&Memory::scatter, std::move(slots), std::move(from), std::move(done));
  }

 private:
  void start(decltype(&Memory::gather) copy, Slots slots, Buffer buffer, Completion<> done) {
    copies_.held.emplace_back([this, copy, slots = std::move(slots), buffer = std::move(buffer),
                               done = std::move(done)]() mutable {
      (*host_.*copy)(std::move(slots), std::move(buffer), nullptr, std::move(done));
    });
    if (!copies_.is_holding) copies_.let_go();
  }

  HeldCopies& copies_;
  std::unique_ptr<Memory> host_ = make_host_memory();
};

// One page holds it all, and no earlier request has touched that.
Reply run_alone(const Prompt& prompt, const GenerateOptions& options) {
  const uint64_t context = prompt.tokens.size() + options.max_tokens - 1;
  SimClock clock;
  SimSwitch fabric;
  SimNode node(clock, fabric, "alone:1", Role::kDecode,
               {.pool = {.page_tokens = static_cast<uint32_t>(context),
                         .context_tokens = context,
                         .pool_tokens = context},
                .chunk_tokens = context});
  const Reply& reply =
      node.submit(prompt, {.max_tokens = options.max_tokens, .sampling = options.sampling});
  clock.run_until([&] { return !reply.ends.empty(); });
  return reply;
}

}  // namespace

void HeldCopies::let_go() {
  is_holding = false;
  for (const Task& copy : std::exchange(held, {})) copy();
}

void SimRunner::submit(const RunnerStep& step, Completion<> done) {
  ++steps_started;
  largest_batch = std::max(largest_batch, step.sequence_count);
  Duration time = step_time;
  for (const kvsafe_sequence& sequence : std::span(step.sequences, step.sequence_count)) {
    time += token_time * static_cast<int64_t>(sequence.token_count);
  }
  loop_.post_after(time, [this, step, done = std::move(done)] {
    if (kernel) return done(kernel(step));
    toy::run_step(layout_, step);
    done({});
  });
}

SimNode::SimNode(SimClock& clock, SimSwitch& fabric, std::string name, std::optional<Role> role,
                 const NodeSpec& spec)
    : address(std::move(name)),
      loop(clock.make_loop()),
      pool(spec.pool, role == Role::kPrefill ? "prefill" : "decode",
           std::make_unique<HoldingMemory>(copies)),
      runner(*loop, pool.exported_layout()),
      network(std::in_place, fabric, *loop, address),
      carriers(std::in_place, fabric, *loop, spec.transports) {
  const auto keep_line = [](void* lines, uint32_t /*level*/, const char* line) {
    static_cast<std::vector<std::string>*>(lines)->emplace_back(line);
  };
  Environment environment =
      carriers->added_to({*loop, &*network, entropy_, Logger(keep_line, &log)});
  environment.notices = this;
  const ServingSettings settings{.vocab_size = toy::kVocabSize,
                                 .stop_tokens = spec.stop_tokens,
                                 .chunk_tokens = spec.chunk_tokens,
                                 .max_running = spec.max_running,
                                 .max_requests = spec.max_requests,
                                 .slice_logits = spec.slice_logits,
                                 .tenant_quota = spec.tenant_quota,
                                 .shares_prefixes = spec.shares_prefixes};
  machine = role ? std::make_unique<Machine>(environment, pool.shared(), *role, settings, runner,
                                             spec.arithmetic)
                 : std::make_unique<Machine>(environment, pool.shared());
}

void SimNode::kill() {
  loop->stop();
  copies.held.clear();
  network.reset();
  machine.reset();
  carriers.reset();
}

size_t SimNode::logged(std::string_view words) const {
  return std::ranges::count_if(log, [&](auto& line) { return line.find(words) != line.npos; });
}

const Reply& SimNode::submit(Prompt prompt, const GenerateOptions& options) {
  Reply& reply = replies.emplace_back(Reply{RequestId{replies.size() + 1}});
  machine->decode().submit(reply.id, std::move(prompt), options, std::make_unique<Recorder>(reply));
  return reply;
}

NodeSpec Cluster::adjusted(NodeSpec spec) const {
  spec.shares_prefixes &= has_prefix_caches;
  return spec;
}

SimNode& Cluster::start_prefill(const NodeSpec& spec, std::string address) {
  prefill_addresses_.push_back(address);
  return nodes_.emplace_back(clock, fabric_, std::move(address), Role::kPrefill, adjusted(spec));
}

SimNode& Cluster::start_decode(const NodeSpec& spec) {
  SimNode& node = nodes_.emplace_back(clock, fabric_, fmt::format("decode:{}", nodes_.size()),
                                      Role::kDecode, adjusted(spec));
  for (const auto& address : prefill_addresses_) must(node.machine->decode().add_prefill(address));
  return node;
}

SimNode& Cluster::start_endpoint(std::string address, const PoolSpec& pool,
                                 const TransportSpec& transports) {
  return nodes_.emplace_back(clock, fabric_, std::move(address), std::nullopt,
                             NodeSpec{.pool = pool, .transports = transports});
}

const Outcome& Cluster::await(const Reply& reply) {
  run_until([&] { return !reply.ends.empty(); });
  return reply.ends.front();
}

const Outcome& Cluster::serve(SimNode& decode, const Prompt& prompt,
                              const GenerateOptions& options) {
  const Reply& reply = decode.submit(prompt, options);
  const Outcome& outcome = await(reply);
  EXPECT_TRUE(is_exact(reply, prompt, options));
  clock.run_for(SimRunner::kStepTime);
  return outcome;
}

void Cluster::run_until(const std::function<bool()>& done) {
  if (!clock.run_until(done)) throw std::runtime_error("no progress in ten simulated minutes");
}

void Cluster::TearDown() {
  // Hooks refer to the locals of a test that has returned.
  for (SimNode& node : nodes_) {
    node.runner.kernel = nullptr;
    node.copies.let_go();
    if (!node.machine) continue;
    node.network->tamper = nullptr;
    node.carriers->obstacle = nullptr;
    node.carriers->read_time = nullptr;
    node.carriers->tamper = nullptr;
  }
  expect_at_rest();
}

// A second is far less than any timeout, so nothing here is cleaned up by one.
void Cluster::expect_at_rest() {
  clock.run_for(1s);
  for (SimNode& node : nodes_) {
    SCOPED_TRACE(node.address);
    EXPECT_TRUE(is_ok(node.pool->audit()));
    EXPECT_EQ(node.pool->counts().in_use, 0U);
    EXPECT_EQ(node.pool->counts().quarantined, 0U);
    if (!node.machine) continue;
    EXPECT_EQ(node.stats().requests_active, 0U);
    for (const Reply& reply : node.replies) EXPECT_EQ(reply.ends.size(), 1U);
  }
}

testing::AssertionResult is_exact_prefix(const Reply& reply, const Prompt& prompt,
                                         const GenerateOptions& options) {
  const Reply alone = run_alone(prompt, options);
  for (size_t index = 0; index < reply.tokens.size(); ++index) {
    if (reply.logits[index] != alone.logits.at(index) ||
        reply.tokens[index] != alone.tokens[index]) {
      return testing::AssertionFailure() << "token " << index << " differs from the run alone";
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult is_exact(const Reply& reply, const Prompt& prompt,
                                  const GenerateOptions& options) {
  if (reply.ends.empty()) return testing::AssertionFailure() << "it has not ended";
  if (auto ended = ended_as(reply.ends[0], State::kFinished, Code::kLength); !ended) return ended;
  if (reply.tokens.size() != options.max_tokens) {
    return testing::AssertionFailure() << "it has " << reply.tokens.size() << " tokens";
  }
  return is_exact_prefix(reply, prompt, options);
}

testing::AssertionResult ended_as(const Outcome& outcome, State state, Code reason,
                                  std::initializer_list<std::string_view> words) {
  if (outcome.state != state) {
    return testing::AssertionFailure()
           << name_of(outcome.state) << ", not " << name_of(state) << ": " << outcome.message;
  }
  return is_error(Error{outcome.reason, outcome.message}, reason, words);
}

}  // namespace kvsafe
