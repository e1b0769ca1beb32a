#pragma once

#include <algorithm>
#include <optional>

#include "node/machine.h"
#include "tests/fuzz/target.h"
#include "tests/support/sim_carriers.h"
#include "tests/support/test_pool.h"

namespace kvsafe::fuzz {

// The real state machines of a node, or with no role of an endpoint, in virtual time. An exception
// that would stop it in production leaves through SimClock, and is a finding.
class Process final : private Runner, private Entropy {
 public:
  Process(SimClock& clock, SimSwitch& fabric, const std::string& address, std::optional<Role> role,
          const PoolSpec& spec = {}, const TransportSpec& transports = {})
      : loop(clock.make_loop()),
        pool(spec),
        carriers(fabric, *loop, transports),
        network_(fabric, *loop, address) {
    const auto check_line = [](void*, uint32_t, const char* line) { require_utf8(line); };
    const Environment environment =
        carriers.added_to({*loop, &network_, *this, Logger(check_line, nullptr)});
    const ServingSettings settings{.vocab_size = toy::kVocabSize, .chunk_tokens = 8};
    Runner& runner = *this;
    if (role) {
      machine.emplace(environment, pool.shared(), *role, settings, runner, "toy");
    } else {
      machine.emplace(environment, pool.shared());
    }
  }

  ~Process() override {
    loop->stop();
    machine.reset();
  }

  void require_at_rest() const {
    const Status audit = pool->audit();
    require(audit.has_value(), "each page has one owner", audit ? "" : audit.error().message);
    const kvsafe_stats stats = machine->stats();
    require(stats.requests_active == 0, "every request has ended");
    require(stats.pages_in_use == 0 && stats.pages_quarantined == 0, "every page is back");
  }

  std::shared_ptr<SimLoop> loop;
  TestPool pool;
  SimCarriers carriers;
  std::optional<Machine> machine;

 private:
  void submit(const RunnerStep& step, Completion<> done) override {
    loop->post_after(std::chrono::milliseconds(3), [this, step, done = std::move(done)] {
      toy::run_step(pool.exported_layout(), step);
      done({});
    });
  }

  // The same in every run, so that an input replays.
  void fill(std::span<std::byte> bytes) override { std::ranges::fill(bytes, std::byte{++draws_}); }

  SimNetwork network_;
  uint8_t draws_ = 0;
};

}  // namespace kvsafe::fuzz
