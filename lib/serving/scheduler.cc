#include "serving/scheduler.h"

namespace kvsafe {

Scheduler::Scheduler(const Environment& environment, const ServingSettings& settings, Pool& pool,
                     Runner& runner)
    : environment_(environment),
      settings_(settings),
      pool_(pool),
      gate_(pool.limits(), settings.vocab_size, settings.max_requests),
      tenants_(settings),
      cache_(environment.loop, pool, environment.notices),
      keeper_(environment.loop, cache_),
      line_(environment.loop, pool, cache_, keeper_, gate_, tenants_, settings.max_running, *this),
      batcher_(environment.loop, pool, runner, settings, *this),
      auditor_(environment) {}

Status Scheduler::set_quota(const std::string& tenant, const std::optional<Quota>& quota) {
  KVSAFE_TRY(tenants_.set_quota(tenant, quota));
  line_.advance_soon();
  return {};
}

std::shared_ptr<const Purging> Scheduler::purge(const std::string& tenant) {
  keeper_.purge(tenant);
  return std::make_shared<Purging>();
}

Health Scheduler::check_health() {
  if (Status device = pool_.memory().health(); !device) return {false, std::move(device)};
  const PageCounts pages = pool_.counts();
  const Instant now = environment_.loop.now();
  if (pages.quarantined <= pages.total / 2) {
    quarantined_since_.reset();
  } else if (!quarantined_since_) {
    quarantined_since_ = now;
  }
  if (now - quarantined_since_.value_or(now) < settings_.step_timeout) return {true, check_ready()};
  return {false, fail(Code::kDeadline,
                      "{} of {} pages have been in quarantine for {} ms; restart the node",
                      pages.quarantined, pages.total, to_ms(settings_.step_timeout))};
}

Status Scheduler::check_ready() const {
  KVSAFE_TRY(gate_.check_open());
  KVSAFE_TRY(pool_.memory().health());
  return batcher_.health();
}

Load Scheduler::load() const {
  return {.is_ready = check_ready().has_value(),
          .page_tokens = pool_.layout().page_tokens(),
          .pages_free = pool_.free_page_count() + pool_.idle_page_count(),
          .requests_waiting = line_.enrolled_count() - line_.running_count(),
          .requests_running = line_.running_count()};
}

Report Scheduler::open_report(RequestId id, const Prompt& prompt, const TraceId& trace,
                              std::unique_ptr<Recipient> recipient) {
  Report report(std::move(recipient), tally_);
  report.account() = {.id = id, .trace = trace, .prompt_tokens = prompt.tokens.size()};
  enter(report, Phase::kAdmission);
  return report;
}

Admission Scheduler::admit(RequestId id, Prompt prompt, Pattern pattern) const {
  // It still needs the cache for its own pages, if it is preempted.
  if (prompt.scope.tenant.empty() || !settings_.shares_prefixes) prompt.sole_user = id;
  Status objection = pattern == Pattern::kNone ? tenants_.check(prompt, active_count()) : Status();
  if (objection) objection = batcher_.health();
  return gate_.admit(std::move(prompt), active_count(), objection);
}

void Scheduler::let_go(RequestId id, const Status& result) {
  const Code code = result ? Code::kOk : result.error().code;
  const bool is_suspect =
      code == Code::kOwnership || code == Code::kIntegrity || code == Code::kRunner;
  batcher_.remove(id);
  line_.leave(id, is_suspect ? WaitingLine::Keep::kNothing : WaitingLine::Keep::kShared);
}

void Scheduler::report_finished(Report report, Code reason, std::string message,
                                uint32_t stop_string) const {
  close_account(report, reason);
  std::move(report).finish(reason, std::move(message), stop_string);
}

void Scheduler::report_failed(Report report, const Error& why) {
  close_account(report, why.code);
  auditor_.note_failure(why, report.account());
  std::move(report).fail(why);
}

void Scheduler::close_account(Report& report, Code reason) const {
  enter(report, report.phase());
  const Account& account = report.account();
  if (account.trace == TraceId{}) return;
  std::string times;
  for (uint32_t index = 0; index < kPhaseCount; ++index) {
    const std::chrono::duration<double, std::milli> time = account.phases[index];
    if (time.count() > 0) {
      times += fmt::format(", {} {:.3f} ms", name_of(Phase{index}), time.count());
    }
  }
  environment_.log.info("{} ended with {}: {} of {} prompt tokens cached{}", account.name(),
                        name_of(reason), account.cached_tokens, account.prompt_tokens, times);
}

void Scheduler::on_restore_failed(RequestId id, const Error& why) {
  Report& report = report_of(id);
  enter(report, Phase::kPreempted);
  auditor_.record(Guard::kOffload, within("a restored page will be computed again", why),
                  &report.account());
}

void Scheduler::on_stalled(const Error& why) {
  auditor_.record(Guard::kLifetime, why);
  fail_all(why);
}

}  // namespace kvsafe
