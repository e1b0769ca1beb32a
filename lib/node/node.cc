#include "node/node.h"

#include <algorithm>

#include "base/float_mode.h"
#include "base/sized_struct.h"
#include "model/checkpoint.h"
#include "net/address.h"
#include "runner/cpu_runner.h"
#include "runner/cuda_runner.h"

namespace kvsafe {
namespace {

constexpr uint64_t kLeastDefaultPoolTokens = 16384;
constexpr uint64_t kMaxVocabSize = uint64_t{1} << 24;
constexpr size_t kMaxStopTokens = 256;
constexpr std::chrono::milliseconds kPollInterval{2};
constexpr std::chrono::seconds kPurgeTimeout{30};

Result<Limits> limits_of(const NodeSettings& settings, const kvsafe_runner& table) {
  if (!table.submit) return fail(Code::kInvalidArgument, "the runner has no submit function");
  if (table.context_tokens == 0) {
    return fail(Code::kInvalidArgument, "the runner's context_tokens is 0");
  }
  KVSAFE_ASSIGN(const kvsafe_layout layout, read_struct(table.layout));
  std::optional<uint64_t> adopted_tokens;
  if (layout.page_count != 0) {
    KVSAFE_ASSIGN(const Layout parsed, Layout::parse(table.layout));
    adopted_tokens = parsed.token_capacity();
  }
  return limits_of(settings, table.context_tokens, adopted_tokens);
}

Status read_vocabulary(const kvsafe_runner& table, ServingSettings& serving) {
  if (table.vocab_size == 0 || table.vocab_size > kMaxVocabSize) {
    return fail(Code::kInvalidArgument, "the runner's vocab_size is {}, but must be from 1 to {}",
                table.vocab_size, kMaxVocabSize);
  }
  if (table.stop_token_count > (table.stop_tokens ? kMaxStopTokens : 0)) {
    return fail(Code::kInvalidArgument, "the runner's {} stop tokens are null, or more than {}",
                table.stop_token_count, kMaxStopTokens);
  }
  serving.vocab_size = table.vocab_size;
  serving.stop_tokens.assign(table.stop_tokens, table.stop_tokens + table.stop_token_count);
  return {};
}

kvsafe_load export_load(const Load& load, uint64_t context_tokens, Duration age) {
  return {.struct_size = sizeof(kvsafe_load),
          .connected = 1,
          .ready = load.is_ready,
          .context_tokens = context_tokens,
          .page_tokens = load.page_tokens,
          .pages_free = load.pages_free,
          .requests_waiting = load.requests_waiting,
          .requests_running = load.requests_running,
          .prompt_tokens = load.prompt_tokens,
          .age_ms = static_cast<uint64_t>(to_ms(age))};
}

Result<kvsafe_load> load_of_prefill(DecodeScheduler& scheduler, PrefillId prefill) {
  KVSAFE_TRY(scheduler.check_has_prefill(prefill));
  Fleet& fleet = *scheduler.fleet();
  fleet.dial(prefill, false);  // A router sends it no request that would.
  const std::optional<PeerId> peer = fleet.peer_of(prefill);
  if (!peer) return kvsafe_load{.struct_size = sizeof(kvsafe_load)};
  const Identity& identity = fleet.peers().identity_of(*peer);
  const auto& [load, when] = fleet.peers().load_of(*peer);
  return export_load(load, std::min(identity.context_tokens, identity.pool_tokens),
                     scheduler.environment().loop.now() - when);
}

}  // namespace

Result<Limits> limits_of(const NodeSettings& settings, uint64_t model_context,
                         std::optional<uint64_t> adopted_tokens) {
  const uint64_t context =
      settings.context_tokens.value_or(std::min(model_context, kMaxContextTokens));
  if (context > model_context) {
    return fail(Code::kInvalidArgument, "the context of {} tokens exceeds the model's {}; lower it",
                context, model_context);
  }
  const uint64_t pool = settings.pool_tokens.value_or(
      adopted_tokens.value_or(std::max(context, kLeastDefaultPoolTokens)));
  return Limits::make(settings.role == Role::kPrefill ? "prefill" : "decode", context, pool,
                      settings.allow_short_pool);
}

// Whatever can be refused quickly is refused before the weights are read.
Result<std::shared_ptr<Node>> Node::create(NodeSettings settings) {
  const DefaultFloatMode exact;  // Loading computes RoPE's frequencies on the host's thread.
  std::shared_ptr<Node> node(new Node);
  if (auto* built_in = std::get_if<BuiltInRunner>(&settings.runner)) {
    KVSAFE_ASSIGN(const Checkpoint checkpoint, Checkpoint::open(built_in->model_path));
    KVSAFE_ASSIGN(Limits limits, limits_of(settings, checkpoint.description().context_tokens));
    KVSAFE_ASSIGN(node->shell_, Shell::create(settings.network, settings.log));
    KVSAFE_ASSIGN(std::unique_ptr<Memory> memory, gpu::make_memory(settings.gpu));
    const auto* const on_gpu = dynamic_cast<const gpu::DeviceMemory*>(memory.get());
    KVSAFE_ASSIGN(const kvsafe_runner table,
                  on_gpu ? load_cuda_runner(checkpoint, built_in->options, *on_gpu)
                         : load_cpu_runner(checkpoint, built_in->options));
    settings.serving.runner_draws = on_gpu != nullptr;
    node->runner_.emplace(table).take_ownership();
    KVSAFE_TRY(node->start(table, std::move(limits), std::move(memory), settings));
  } else {
    const auto& table = std::get<kvsafe_runner>(settings.runner);
    KVSAFE_ASSIGN(Limits limits, limits_of(settings, table));
    KVSAFE_ASSIGN(node->shell_, Shell::create(settings.network, settings.log));
    KVSAFE_ASSIGN(std::unique_ptr<Memory> memory, gpu::make_memory(settings.gpu));
    node->runner_.emplace(table);
    KVSAFE_TRY(node->start(table, std::move(limits), std::move(memory), settings));
  }
  return node;
}

Status Node::start(const kvsafe_runner& table, Limits limits, std::unique_ptr<Memory> memory,
                   NodeSettings& settings) {
  ServingSettings& serving = settings.serving;
  KVSAFE_TRY(read_vocabulary(table, serving));
  KVSAFE_ASSIGN(std::string model_id, read_string(table.model_id, kMaxModelIdBytes, "model_id"));
  KVSAFE_ASSIGN(std::string arithmetic,
                read_string(table.arithmetic, kMaxModelIdBytes, "arithmetic"));
  KVSAFE_ASSIGN(Layout parsed, Layout::parse(table.layout, limits.pool_tokens()));
  if (!parsed.is_plain()) {
    return fail(Code::kUnsupported,
                "a runner's layout has no groups, ranks, flags or planes elsewhere; use a pool");
  }
  // Memory that can be shared seldom gets huge pages, and only a prefill node's is ever read.
  const bool is_read = settings.role == Role::kPrefill && settings.network &&
                       settings.network->carriers.allows(CarrierSettings::Choice::kShm);
  KVSAFE_ASSIGN(
      pool_,
      Pool::create(std::move(parsed), std::move(limits), std::move(model_id), std::move(memory),
                   is_read ? Mapping::Sharing::kReaders : Mapping::Sharing::kNone));
  if (settings.offload_tokens > 0) KVSAFE_TRY(pool_->add_offload_tier(settings.offload_tokens));
  KVSAFE_TRY(shell_->attach(pool_));
  shell_->set_noticeboard(std::move(settings.notices));

  const Layout& layout = pool_->layout();
  for (size_t index = 0; index < layout.planes().size(); ++index) {
    planes_.push_back(layout.export_plane(index));
  }
  layout_ = {.struct_size = sizeof layout_,
             .planes = planes_.data(),
             .plane_count = planes_.size(),
             .plane_stride = sizeof(kvsafe_plane),
             .page_count = layout.page_count(),
             .page_tokens = static_cast<uint32_t>(layout.page_tokens()),
             .block_tokens = static_cast<uint32_t>(layout.block_tokens()),
             .tensor_ranks = 1};
  setup_ = {.struct_size = sizeof setup_,
            .layout = &layout_,
            .context_tokens = pool_->limits().max_positions(),
            .max_step_tokens = serving.max_step_tokens(),
            .max_step_sequences = serving.max_running};
  KVSAFE_TRY(runner_->start(setup_, pool_.get()));
  runner_thread_ = runner_->thread_id();

  role_ = settings.role;
  tokenizer_ = std::move(settings.tokenizer);
  info_ = {.struct_size = sizeof info_,
           .context_tokens = setup_.context_tokens,
           .pool_tokens = pool_->limits().pool_tokens(),
           .page_tokens = layout.page_tokens(),
           .vocab_size = serving.vocab_size};
  shell_->address().copy(info_.address, sizeof info_.address - 1);
  return shell_->start(std::make_unique<Machine>(
      shell_->environment(), pool_, role_, std::move(serving), *runner_, std::move(arithmetic)));
}

Status Node::check_is_decode() const {
  if (role_ == Role::kDecode) return {};
  return fail(Code::kInvalidArgument, "this is a prefill node; use a decode node");
}

Result<PrefillId> Node::add_prefill(const std::string& address) {
  KVSAFE_TRY(check_is_decode());
  KVSAFE_TRY(parse_address(address));
  return shell_->call<PrefillId>(
      [&](Machine& machine) { return machine.decode().add_prefill(address); });
}

Status Node::remove_prefill(PrefillId prefill) {
  KVSAFE_TRY(check_is_decode());
  return shell_->call([&](Machine& machine) {
    DecodeScheduler& scheduler = machine.decode();
    return scheduler.check_has_prefill(prefill).map([&] { scheduler.fleet()->remove(prefill); });
  });
}

Result<kvsafe_load> Node::load(PrefillId prefill) {
  if (prefill != PrefillId::kLocal) KVSAFE_TRY(check_is_decode());
  return shell_->call<kvsafe_load>([&](Machine& machine) -> Result<kvsafe_load> {
    if (prefill != PrefillId::kLocal) return load_of_prefill(machine.decode(), prefill);
    return export_load(machine.scheduler().load(), info_.context_tokens, {});
  });
}

Result<Health> Node::health() {
  Result<Health> health =
      shell_->call<Health>([](Machine& machine) { return machine.scheduler().check_health(); });
  if (health || health.error().code != Code::kInternal) return health;
  return Health{false, fail(std::move(health).error())};
}

Result<std::string> Node::metrics() {
  return shell_->call_alone<std::string>([](Machine& machine) { return machine.metrics(); });
}

Status Node::set_quota(const std::string& tenant, const std::optional<Quota>& quota) {
  return shell_->call(
      [&](Machine& machine) { return machine.scheduler().set_quota(tenant, quota); });
}

Result<uint32_t> Node::purge(const std::string& tenant) {
  const Instant deadline = std::chrono::steady_clock::now() + kPurgeTimeout;
  KVSAFE_ASSIGN(const auto purging,
                shell_->call<std::shared_ptr<const Purging>>(
                    [&](Machine& machine) { return machine.scheduler().purge(tenant); }));
  for (;; std::this_thread::sleep_for(kPollInterval)) {
    const bool is_late = std::chrono::steady_clock::now() >= deadline;
    std::optional<uint32_t> unreached_count;
    KVSAFE_TRY(shell_->call([&](Machine& machine) {
      if (!machine.scheduler().cache().is_purging() && (purging->awaited.empty() || is_late)) {
        unreached_count = purging->unreached_count + static_cast<uint32_t>(purging->awaited.size());
      }
      return Status();
    }));
    if (unreached_count) return *unreached_count;
  }
}

void Node::submit(RequestId id, Prompt prompt, const GenerateOptions& options,
                  std::unique_ptr<Recipient> recipient) {
  shell_->post([id, prompt = std::move(prompt), options,
                recipient = std::move(recipient)](Machine& machine) mutable {
    machine.decode().submit(id, std::move(prompt), options, std::move(recipient));
  });
}

Task Node::prepare_cancel(RequestId id) {
  return shell_->prepare([id](Machine& machine) { machine.decode().cancel(id); });
}

Task Node::prepare_mask(RequestId id, TokenMask mask) {
  return shell_->prepare([id, mask = std::move(mask)](Machine& machine) mutable {
    machine.decode().set_mask(id, std::move(mask));
  });
}

Task Node::prepare_abort(RequestId id, Error why) {
  return shell_->prepare(
      [id, why = std::move(why)](Machine& machine) { machine.decode().abort(id, why); });
}

Result<std::weak_ptr<Preflight>> Node::start_preflight(
    PrefillId prefill, Preflight::Kind kind, std::unique_ptr<Preflight::Observer> observer) {
  return shell_->call_alone<std::weak_ptr<Preflight>>([&](Machine& machine) {
    return Preflight::start(
        machine.decode(), prefill, [this] { return new_request_id(); }, std::move(observer), kind);
  });
}

Task Node::prepare_cancel(std::shared_ptr<const std::weak_ptr<Preflight>> slot) {
  return shell_->prepare([slot = std::move(slot)](Machine& /*machine*/) {
    if (const auto running = slot->lock()) running->cancel();
  });
}

// Allocates nothing on this thread, since a node that has been closed cannot be opened again.
Status Node::drain(Duration timeout) {
  const Instant deadline = std::chrono::steady_clock::now() + timeout;
  // A node that has stopped needs telling neither of these things.
  std::ignore = shell_->call([](Machine& machine) {
    machine.scheduler().close({Code::kShuttingDown, "the node is draining; try another"});
    return Status();
  });
  for (;;) {
    KVSAFE_ASSIGN(const kvsafe_stats now, stats());
    if (now.requests_active == 0 && now.pages_in_use == 0) return {};
    if (std::chrono::steady_clock::now() >= deadline) {
      std::ignore = shell_->call([](Machine& machine) {
        machine.scheduler().fail_all({Code::kShuttingDown, "the node ran out of time to drain"});
        return Status();
      });
      return fail(error_anyway(Code::kDeadline, [&] {
        return fmt::format("draining took over {} ms; requests left: {}, pages in use: {}",
                           to_ms(timeout), now.requests_active, now.pages_in_use);
      }));
    }
    std::this_thread::sleep_for(kPollInterval);
  }
}

bool Node::in_own_thread() const {
  return shell_->in_loop_thread() || std::this_thread::get_id() == runner_thread_;
}

// The peers hear first, and the pool goes last, when the runner can no longer touch it.
void Node::stop() noexcept {
  if (shell_) shell_->stop();
  if (pool_) pool_->give_up_memory();
  runner_.reset();
  if (pool_) pool_->memory().drain();
  pool_.reset();
}

}  // namespace kvsafe
