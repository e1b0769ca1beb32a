#include "tests/sim/process.h"

#include "tests/sim/faulty_carriers.h"
#include "tests/sim/faulty_sender.h"

namespace kvsafe::sim {

Process::Process(Run& run, const Blueprint& deployment, NodeBlueprint blueprint)
    : run_(run),
      deployment_(deployment),
      blueprint_(std::move(blueprint)),
      loop_(run.clock.make_loop()),
      device_(run, *loop_, blueprint_, deployment.flaws),
      network_(std::in_place, run.fabric, *loop_, blueprint_.address),
      carriers_(std::in_place, run.fabric, *loop_, blueprint_.transports) {
  run_.trace("{} starts", blueprint_.address);
  loop_->shell = [this](Task task) { run_task(std::move(task)); };
  device_.on_step = [this](Duration step_time) { watch_step(step_time); };
  network_->tamper = [&run, sender = FaultySender(run, blueprint_.address)](Frame& frame) mutable {
    run.totals.messages += frame.channel == static_cast<uint8_t>(Channel::kSession) ? 0 : 1;
    return sender(frame);
  };
  make_faulty(*carriers_, run, device_.checker());
  const auto trace_line = [](void* context, uint32_t /*level*/, const char* line) {
    const auto& self = *static_cast<Process*>(context);
    self.run_.trace("{} logs: {}", self.blueprint_.address, line);
  };
  Environment environment =
      carriers_->added_to({*loop_, &*network_, run.random, Logger(trace_line, this), run.timeouts});
  environment.notices = this;
  machine_.emplace(environment, device_.pool().shared(), blueprint_.role, blueprint_.serving,
                   device_, "toy");
  if (blueprint_.role == Role::kPrefill) return;
  for (const NodeBlueprint& prefill : deployment.prefills) {
    prefill_ids_.push_back(machine_->decode().add_prefill(prefill.address).value());
  }
}

PrefillId Process::id_of(PrefillId number) const {
  if (number == PrefillId::kAny || number == PrefillId::kLocal) return number;
  return prefill_ids_[static_cast<size_t>(number) - 1];
}

bool Process::remove_prefill(Duration duration) {
  if (prefill_ids_.size() < 2 || whole_since_ == Instant::max()) return false;
  whole_since_ = Instant::max();
  const size_t index = run_.random.below(prefill_ids_.size());
  post([=, this](Machine& machine) { machine.decode().fleet()->remove(prefill_ids_[index]); });
  loop_->post_after(duration, [=, this] {
    prefill_ids_[index] =
        machine_->decode().add_prefill(deployment_.prefills[index].address).value();
    whole_since_ = loop_->now();
  });
  return true;
}

void Process::purge(const char* tenant) {
  post([tenant](Machine& machine) { machine.scheduler().purge(tenant); });
}

void Process::post(const Notice& notice) {
  if (notice.kind == Notice::Kind::kAudit) return;
  const bool is_stored = notice.kind == Notice::Kind::kPageStored;
  announced_count_ += is_stored ? 1 : -1;
  announced_sum_ += is_stored ? notice.page_hash : -notice.page_hash;
}

Process::~Process() {
  run_.trace("{} is killed", blueprint_.address);
  is_being_killed_ = true;
  dismantle();
}

void Process::stop(const Error& why) {
  is_stopping_ = true;
  try {
    if (machine_) machine_->stop(why);
  } catch (...) {
    if (!has_starved()) run_.violation("invariant", "{}", current_exception_error().message);
  }
  dismantle();
}

void Process::dismantle() {
  loop_->stop();
  {
    const Shelter shelter;
    network_.reset();
  }
  machine_.reset();
  carriers_.reset();
  const kvsafe_stats stats = stats_of(*device_.pool());
  if (const uint64_t count = stats.pages_in_use + stats.pages_cached + stats.pages_offloaded) {
    run_.violation("leak", "{} pages outlive {}", count, blueprint_.address);
  }
}

void Process::starve(uint64_t nth, AllocationFault::Lasting lasting, Task then) {
  if (has_starved()) return;
  on_starved_ = std::move(then);
  allocations_.arm(nth, lasting);
}

void Process::run_task(Task task) {
  ++run_.totals.tasks;
  const Exposure exposure(&allocations_);
  std::optional<Error> thrown;
  try {
    std::exchange(task, {})();
  } catch (...) {
    thrown = current_exception_error();
  }
  if (has_starved() && on_starved_) {
    const Shelter shelter;
    std::exchange(on_starved_, {})();
  }
  if (thrown) {
    if (thrown->code != Code::kOutOfMemory) {
      run_.violation("invariant", "{} stopped: {}", blueprint_.address, thrown->message);
    }
    thrown->code = Code::kInternal;
    stop(*thrown);
  }
  if (has_starved()) allocations_.disarm();
}

void Process::watch_step(Duration step_time) {
  const Duration overdue = blueprint_.serving.step_timeout + 1ns;
  if (step_time <= overdue) return;
  loop_->post_after(overdue, [this] {
    if (machine_->stats().requests_active == 0) return;
    run_.violation("progress", "{} keeps requests waiting for an overdue step", blueprint_.address);
  });
}

void Process::check_at_rest() const {
  audit();
  if (!machine_) return run_.violation("progress", "{} has stopped", blueprint_.address);
  const kvsafe_stats stats = machine_->stats();
  const std::array counted{stats.requests_finished_total, stats.requests_rejected_total,
                           stats.requests_failed_total, stats.requests_cancelled_total};
  if (blueprint_.role == Role::kDecode && !has_run_preflight &&
      counted != std::array{heard[KVSAFE_STATE_FINISHED], heard[KVSAFE_STATE_REJECTED],
                            heard[KVSAFE_STATE_FAILED], heard[KVSAFE_STATE_CANCELLED]}) {
    run_.violation("end state", "the totals of {} are not what its hosts heard",
                   blueprint_.address);
  }
  if (stats.pages_in_use + stats.pages_quarantined + stats.requests_active > 0) {
    run_.violation("leak", "{} is idle, but has {} requests and {} pages, {} of them quarantined",
                   blueprint_.address, stats.requests_active, stats.pages_in_use,
                   stats.pages_quarantined);
  }
  // A page that is kept for one request alone is never announced, so this finds those too.
  if (const uint64_t count = (stats.pages_cached + stats.pages_offloaded) / toy::kGroupCount;
      count != announced_count_ || (count == 0 && announced_sum_ != 0)) {
    run_.violation("cache", "{} keeps {} blocks, but has told of {}", blueprint_.address, count,
                   announced_count_);
  }
}

void Process::check_is_empty() const {
  if (announced_count_ > 0 && run_.knows_all_prompts()) {
    run_.violation("cache", "{} keeps {} blocks of tenants that were purged", blueprint_.address,
                   announced_count_);
  }
}

}  // namespace kvsafe::sim
