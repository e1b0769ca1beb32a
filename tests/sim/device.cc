#include "tests/sim/device.h"

#include <algorithm>
#include <vector>

namespace kvsafe::sim {
namespace {

// The longest that each takes when nothing is wrong.
constexpr std::chrono::microseconds kStepTime{4000};
constexpr std::chrono::microseconds kCopyTime{500};

}  // namespace

class Device::Copies final : public Memory {
 public:
  Copies(Device& device, bool is_host) : device_(device), is_host_(is_host) {}

  bool is_host() const override { return is_host_; }

  // At once, since it must land before the write that follows it.
  void fill(Slots slots, std::byte value, Stream stream) override {
    const Shelter shelter;
    device_.checker_.begin(slots);
    host_->fill(std::move(slots), value, stream);
  }

  void digest(Slots slots, Stream stream, Completion<std::vector<uint64_t>> done) override {
    defer(std::move(slots), 1, std::move(done), [=, this](Slots due, auto then) {
      host_->digest(std::move(due), stream, std::move(then));
    });
  }

  void gather(Slots slots, Buffer into, Stream stream, Completion<> done) override {
    const uint64_t victim_count = victims_of(into);
    defer(std::move(slots), victim_count, std::move(done),
          [=, this, into = std::move(into)](Slots due, auto then) mutable {
            host_->gather(std::move(due), into, stream, [](const Status& /*copied*/) {});
            if (victim_count == 0 && device_.run_.chance_of(Fault::kRottenOffload)) {
              device_.run_.struck(Fault::kRottenOffload);
              device_.run_.random.flip_a_bit(into.bytes);
            }
            into = {};
            then({});
          });
  }

  void scatter(Slots slots, Buffer from, Stream stream, Completion<> done) override {
    const uint64_t victim_count = victims_of(from);
    defer(std::move(slots), victim_count, std::move(done),
          [=, this, from = std::move(from)](Slots due, auto then) mutable {
            if (!device_.run_.chance_of(Fault::kLostWrite)) {
              return host_->scatter(std::move(due), std::move(from), stream, std::move(then));
            }
            device_.run_.struck(Fault::kLostWrite, {}, victim_count);
            due = {};
            from = {};
            then({});
          });
  }

 private:
  // How many requests a fault in a copy may fail. The offload tier's pages are computed again.
  uint64_t victims_of(const Buffer& buffer) const {
    const OffloadTier* tier = device_.pool_->offload_tier();
    if (!tier) return 1;
    const std::byte* first = tier->bytes().data();
    return buffer.bytes.data() >= first && buffer.bytes.data() < first + tier->bytes().size() ? 0
                                                                                              : 1;
  }

  template <typename Done, typename Work>
  void defer(Slots slots, uint64_t victim_count, Done done, Work work) {
    const Shelter shelter;
    auto touches = device_.checker_.begin(slots);
    device_.loop_.post_after(
        device_.delay(kCopyTime, Fault::kLateCopy),
        [this, victim_count, touches = std::move(touches), slots = std::move(slots),
         done = std::move(done), work = std::move(work)]() mutable {
          device_.checker_.land(touches);
          if (!device_.run_.chance_of(Fault::kFailedCopy)) {
            return work(std::move(slots), std::move(done));
          }
          device_.run_.struck(Fault::kFailedCopy, {}, victim_count);
          slots = {};
          done(fail(Code::kIo, "the copy failed"));
        });
  }

  Device& device_;
  const bool is_host_;
  std::unique_ptr<Memory> host_ = make_host_memory();
};

Device::Device(Run& run, SimLoop& loop, const NodeBlueprint& node, const toy::Flaws& flaws)
    : run_(run),
      loop_(loop),
      flaws_(flaws),
      pool_(node.pool, node.role == Role::kPrefill ? "prefill" : "decode",
            std::make_unique<Copies>(*this, node.has_host_memory)),
      checker_(run, *pool_) {}

void Device::submit(const RunnerStep& step, Completion<> done) {
  const Shelter shelter;
  auto touches = checker_.begin(step);
  const Duration step_time = delay(kStepTime, Fault::kLateStep);
  on_step(step_time);
  loop_.post_after(step_time, [this, step, touches = std::move(touches), done = std::move(done)] {
    checker_.land(touches);
    done(run_step(step));
  });
}

Duration Device::delay(Duration usual, Fault lateness) {
  if (!run_.chance_of(lateness)) return run_.random.up_to(usual);
  const Duration late = run_.outage();
  run_.struck(lateness, late);
  return late;
}

// A step that fails has still written its pages, as one that fails halfway would have.
Status Device::run_step(const kvsafe_step& step) {
  const Shelter shelter;
  std::vector<kvsafe_sequence> sequences(step.sequences, step.sequences + step.sequence_count);
  const size_t index = run_.random.below(sequences.size());
  if (sequences[index].logits && run_.chance_of(Fault::kUnwrittenLogits)) {
    run_.struck(Fault::kUnwrittenLogits);
    sequences[index].logits = nullptr;
  }
  toy::run_step(pool_.exported_layout(),
                {.sequences = sequences.data(), .sequence_count = sequences.size()}, flaws_);

  if (run_.chance_of(Fault::kWrongTable)) misdirect(sequences[index]);
  if (run_.chance_of(Fault::kFailedSequence)) {
    run_.struck(Fault::kFailedSequence);
    step.verdicts[index] = KVSAFE_E_RUNNER;
  }
  if (!run_.chance_of(Fault::kFailedStep)) return {};
  run_.struck(Fault::kFailedStep, {}, sequences.size());
  return fail(Code::kRunner, "the step failed");
}

// The table lives on into the request's next step.
void Device::misdirect(const kvsafe_sequence& sequence) {
  run_.struck(Fault::kWrongTable);
  auto* table = const_cast<uint32_t*>(sequence.page_tables[run_.random.below(toy::kGroupCount)]);
  const auto page = static_cast<uint32_t>(run_.random.below(pool_->layout().page_count()));
  table[run_.random.below(sequence.page_count)] = page;
}

}  // namespace kvsafe::sim
