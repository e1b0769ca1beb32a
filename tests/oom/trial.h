#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "kvsafe.h"
#include "tests/oom/interposers.h"

// Each calls a function of the ABI for the Trial `trial`, and supplies its last argument.
#define SWEEP(function, ...) trial.sweep(#function, KVSAFE_BIND(function, __VA_ARGS__))
#define NEVER_FAILS(function, ...) trial.never_fails(#function, KVSAFE_BIND(function, __VA_ARGS__))
#define MAY_FAIL(function, ...) trial.may_fail(#function, KVSAFE_BIND(function, __VA_ARGS__))
#define OK(function, ...) trial.ok(#function, KVSAFE_BIND(function, __VA_ARGS__))
#define KVSAFE_BIND(function, ...) [&](kvsafe_error* error) { return function(__VA_ARGS__, error); }

#define CHECK(condition) \
  ((condition) ? void() : kvsafe::oom::give_up(__FILE__ ": expected that " #condition))

namespace kvsafe::oom {

inline constexpr uint64_t kPatienceMs = 120'000;  // Only so that a hang fails rather than stalls.

// Names the trial and ends the process, in which nothing can be counted any more.
[[noreturn]] void give_up(const std::string& why);
void name_the_trial_on_a_crash();

class Trial;

// Some use of the library, which starts from nothing and releases all that it makes.
struct Scenario {
  // Whose allocations fail: those of the swept calls, of the threads that the scenario exposes,
  // or only of the workers that those start.
  enum class Victim { kCaller, kLibraryThreads, kWorkers };

  const char* name;
  Victim victim;
  void (*run)(Trial&);
  bool fails_openssl = false;
};

// What an operation has reported.
struct Heard {
  std::vector<std::pair<uint32_t, float>> tokens;  // Each, and then its top ones, with logprobs.
  std::string text;
  kvsafe_event end{};
};

// What the trials of a scenario share.
struct Series {
  const Scenario& scenario;
  kvsafe_queue queue;
  std::map<uint64_t, Heard> exact;  // From a trial without a fault.
  std::set<std::string> swept_functions;
};

// One run of a scenario, in which the `nth` allocation fails; with 0, none does.
class Trial {
 public:
  using Call = std::function<kvsafe_code(kvsafe_error*)>;

  Trial(Series& series, uint64_t nth, AllocationFault::Lasting lasting);

  // Runs the scenario, and returns what failed, if it got that far.
  std::optional<Allocation> run();

  kvsafe_queue queue() const { return series_.queue; }
  // Whether this is a trial without a fault, which must start every operation that any can.
  bool is_reference() const { return nth_ == 0; }

  // The call succeeds; or it meets the fault, says so, changes nothing, and then succeeds.
  void sweep(const char* name, const Call& call);
  // The call succeeds even if it meets the fault.
  void never_fails(const char* name, const Call& call);
  // The call is spared, but the node that serves it may not be. Returns whether it succeeded.
  bool may_fail(const char* name, const Call& call);
  // The call is spared, and succeeds.
  void ok(const char* name, const Call& call);

  // For the calls that only set the scene, which another scenario sweeps.
  void set_sparing(bool spares) { is_sparing_ = spares; }

  // A failed call must leave this pool's counts alone, until the pool is released.
  void watch(kvsafe_pool pool) { pools_.push_back(pool); }
  void unwatch_all() { pools_.clear(); }
  // Runs between a swept call's failure and its repetition.
  std::function<void()> after_failure;

  // Exposes the threads that `start` starts, if they are the scenario's victim.
  void expose_threads(const std::function<void()>& start);

  // Waits for an operation's end, and returns whether it was `state`. Only the fault on a library
  // thread excuses another. The output must be exact, or in that case an exact prefix.
  bool ends(uint64_t user_data, uint32_t state = KVSAFE_STATE_FINISHED);
  // Waits for the end of an operation that has been cut short, for whichever reason came first.
  void stops(uint64_t user_data);
  bool has_ended(uint64_t user_data);

 private:
  bool is_calling() const { return series_.scenario.victim == Scenario::Victim::kCaller; }
  kvsafe_code call_exposed(const char* name, const Call& call);
  void excuse(std::string_view what, kvsafe_code code, const char* message);
  const Heard& await(uint64_t user_data);
  std::vector<uint64_t> page_counts() const;
  bool poll(int32_t timeout_ms);

  Series& series_;
  const uint64_t nth_;
  AllocationFault fault_;
  kvsafe_error error_{.struct_size = sizeof error_};
  std::vector<kvsafe_pool> pools_;
  std::map<uint64_t, Heard> heard_;
  bool is_sparing_ = false;
  size_t awaited_count_ = 0;
  std::string excused_;
};

}  // namespace kvsafe::oom
