// What the scheduler and the allocator cost in a step of 256 requests, which end and are replaced.
// Prints a JSON line for each size of pool and of request.
//
// The scheduler, batcher, pool and event loop are the library's. The runner and the pool's memory
// stand for a device that takes no time, so `zeroed_bytes` says what a step asked of that memory.

#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <future>
#include <stdexcept>
#include <vector>

#include "decode/decode_scheduler.h"
#include "net/event_loop.h"

namespace kvsafe {
namespace {

constexpr uint64_t kRunning = 256;
constexpr uint64_t kWaiting = 32;
constexpr uint64_t kVocabSize = 16;
constexpr uint64_t kShortRequestTokens = 32;  // So that they all fit the smallest pool.
constexpr uint64_t kBatchSteps = 200;
constexpr size_t kBatchCount = 9;

// SmolLM2-135M's cache.
constexpr uint64_t kPlaneCount = 60;
constexpr kvsafe_plane kPlane{.struct_size = sizeof(kvsafe_plane),
                              .dtype = KVSAFE_DTYPE_F16,
                              .head_count = 3,
                              .head_size = 64};
constexpr uint64_t kPlaneTokenBytes = uint64_t{2} * kPlane.head_count * kPlane.head_size;

template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

double thread_time_us() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) / 1e3;
}

// Addresses with nothing behind them.
class AbsentMemory final : public Memory {
 public:
  AbsentMemory(uint64_t size_bytes, uint64_t& filled_bytes)
      : size_bytes_(size_bytes),
        base_(mmap(nullptr, size_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
        filled_bytes_(filled_bytes) {
    if (base_ == MAP_FAILED) throw std::runtime_error("cannot reserve the pool's addresses");
  }
  ~AbsentMemory() override { munmap(base_, size_bytes_); }

  std::byte* base() const { return static_cast<std::byte*>(base_); }

  void fill(Slots slots, std::byte /*value*/, Stream /*stream*/) override {
    filled_bytes_ += slots.region.planes.size() * slots.region.positions.size() * kPlaneTokenBytes;
  }
  void digest(Slots /*slots*/, Stream /*stream*/, Completion<std::vector<uint64_t>> done) override {
    done(absent());
  }
  void gather(Slots /*slots*/, Buffer /*into*/, Stream /*stream*/, Completion<> done) override {
    done(absent());
  }
  void scatter(Slots /*slots*/, Buffer /*from*/, Stream /*stream*/, Completion<> done) override {
    done(absent());
  }

 private:
  static tl::unexpected<Error> absent() { return fail(Code::kUnsupported, "there is no memory"); }

  uint64_t size_bytes_;
  void* base_;
  uint64_t& filled_bytes_;
};

std::shared_ptr<Pool> make_pool(uint64_t pool_tokens, uint64_t& filled_bytes) {
  const uint64_t plane_bytes = pool_tokens * kPlaneTokenBytes;
  auto memory = std::make_unique<AbsentMemory>(kPlaneCount * plane_bytes, filled_bytes);
  std::vector<kvsafe_plane> planes(kPlaneCount, kPlane);
  for (uint64_t index = 0; index < kPlaneCount; ++index) {
    planes[index].base = memory->base() + index * plane_bytes;
  }
  const kvsafe_layout layout{.struct_size = sizeof layout,
                             .planes = planes.data(),
                             .plane_count = planes.size(),
                             .plane_stride = sizeof(kvsafe_plane),
                             .page_count = pool_tokens / kDefaultPageTokens};
  return must(Pool::create(must(Layout::parse(&layout)),
                           must(Limits::make("decode", pool_tokens, pool_tokens, false)), "bench",
                           std::move(memory)));
}

class Client final : public Recipient {
 public:
  void on_accepted() override {}
  void on_end(const Outcome& /*outcome*/) override {}
};

// Means over some steps.
struct Figures {
  double step_us = 0;
  uint64_t running = 0;
  uint64_t zeroed_bytes = 0;
};

Figures median_of(std::vector<Figures> all) {
  std::ranges::sort(all, {}, &Figures::step_us);
  return all[all.size() / 2];
}

// A node under a steady load. A quarter of each request is its prompt. They have no tenant, since
// the prefix cache would hash their pages.
class Trial final : private Runner {
 public:
  Trial(uint64_t pool_tokens, uint64_t request_tokens)
      : prompt_{{}, std::vector<Token>(request_tokens / 4)},
        reply_tokens_(request_tokens - prompt_.tokens.size() + 1),
        // A request's successor joins the step after next, so a few more must hold pages.
        settings_{.vocab_size = kVocabSize,
                  .max_running = kRunning + divide_up(kRunning, reply_tokens_)},
        pool_(make_pool(pool_tokens, totals_.zeroed_bytes)),
        scheduler_({*loop_, nullptr, entropy_, {}, {}}, settings_, *pool_, *this, nullptr) {}
  ~Trial() override { loop_->stop(); }

  // The median batch of steps.
  Figures run() {
    loop_->post([this] {
      // Unequal at first, so that requests end evenly from then on.
      for (uint64_t seat = 1; seat <= settings_.max_running; ++seat) {
        add_request(divide_up(seat * reply_tokens_, settings_.max_running));
      }
    });
    must(loop_->start([this](Error why) { ended_.set_value(fail(std::move(why))); }));
    must(ended_.get_future().get());
    return median_of(batches_);
  }

 private:
  void submit(const RunnerStep& step, Completion<> done) override {
    for (const kvsafe_sequence& sequence : std::span(step.sequences, step.sequence_count)) {
      if (!sequence.logits) continue;
      std::fill_n(sequence.logits, kVocabSize, 0.0F);
      sequence.logits[sequence.first_position % kVocabSize] = 1;
    }
    totals_.running += step.sequence_count;
    if (++step_count_ % kBatchSteps == 0) end_batch();
    if (batches_.size() == kBatchCount) return ended_.set_value(check_none_failed());
    loop_->post([this] {
      while (scheduler_.active_count() < kRunning + kWaiting) add_request(reply_tokens_);
    });
    done({});
  }

  void add_request(uint64_t max_tokens) {
    scheduler_.submit(RequestId{++request_count_}, prompt_, {.max_tokens = max_tokens},
                      std::make_unique<Client>());
  }

  void end_batch() {
    const double now_us = thread_time_us();
    // By now the first requests, and their successors, have gone.
    if (step_count_ > kBatchSteps && request_count_ > 3 * settings_.max_running) {
      batches_.push_back({(now_us - batch_began_us_) / kBatchSteps, totals_.running / kBatchSteps,
                          totals_.zeroed_bytes / kBatchSteps});
    }
    totals_ = {};
    batch_began_us_ = now_us;
  }

  Status check_none_failed() const {
    const uint64_t count = request_count_ - scheduler_.active_count() - scheduler_.tally().finished;
    if (count != 0) return fail(Code::kInternal, "{} requests did not finish", count);
    return pool_->audit();
  }

  const Prompt prompt_;
  const uint64_t reply_tokens_;
  const ServingSettings settings_;
  uint64_t request_count_ = 0;
  uint64_t step_count_ = 0;
  double batch_began_us_ = 0;
  Figures totals_;
  std::vector<Figures> batches_;
  std::promise<Status> ended_;

  SystemEntropy entropy_;
  const std::shared_ptr<EventLoop> loop_ = must(EventLoop::create());
  const std::shared_ptr<Pool> pool_;
  DecodeScheduler scheduler_;
};

struct Row {
  uint64_t pool_tokens;
  uint64_t request_tokens;
  std::vector<Figures> turns;
};

// The rows take turns, so that a busy spell on the machine does not pass for growth.
void print_rows(std::vector<Row> rows, int turn_count) {
  for (int turn = 0; turn < turn_count; ++turn) {
    for (Row& row : rows) row.turns.push_back(Trial(row.pool_tokens, row.request_tokens).run());
  }
  for (const Row& row : rows) {
    const Figures figures = median_of(row.turns);
    fmt::print(R"({{"pool_tokens": {}, "request_tokens": {}, "running": {}, "step_us": {:.1f}, )"
               R"("zeroed_bytes": {}}})"
               "\n",
               row.pool_tokens, row.request_tokens, figures.running, figures.step_us,
               figures.zeroed_bytes);
  }
}

// Cores can differ in speed, and each trial's thread would otherwise land on another.
void stay_on_this_core() {
  cpu_set_t cores{};
  CPU_SET(sched_getcpu(), &cores);
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) {
    throw std::runtime_error("cannot keep the benchmark on one core");
  }
}

void measure() {
  stay_on_this_core();
  const auto brief = [](uint64_t pool_tokens) { return Row{pool_tokens, kShortRequestTokens}; };
  print_rows({brief(10'000), brief(100'000), brief(500'000), brief(2'000'000)}, 9);

  // These fill their pools. Every tag is checked at every step, so the cost grows with them.
  const auto filling = [](uint64_t pool_tokens) {
    return Row{pool_tokens, round_down(pool_tokens / (kRunning + 1), kDefaultPageTokens)};
  };
  print_rows({filling(100'000), filling(500'000), filling(2'000'000)}, 3);
}

}  // namespace
}  // namespace kvsafe

int main() {
  try {
    kvsafe::measure();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
