// Queues, scopes and keys.

#include "abi/arguments.h"
#include "net/cluster_key.h"

using namespace kvsafe;
using namespace kvsafe::abi;

namespace {

void export_record(const Event::Record& record, kvsafe_event& exported) {
  const Account& account = record.account;
  exported.request_id = static_cast<uint64_t>(account.id);
  std::ranges::copy(account.trace, exported.trace_id);
  std::ranges::transform(account.phases, exported.phase_ns,
                         [](Duration time) { return time.count(); });
  exported.cached_tokens = account.cached_tokens;
  exported.preemption_count = account.preemption_count;
  exported.retry_count = account.retry_count;
  exported.sequence = record.sequence;
  exported.page_hash = record.page_hash;
  exported.parent_hash = record.parent_hash;
}

kvsafe_event export_event(const Event& event) {
  kvsafe_event exported{.user_data = event.user_data,
                        .kind = event.kind,
                        .state = static_cast<uint32_t>(event.state),
                        .token = event.token,
                        .logprob = event.logprob,
                        .reason = static_cast<kvsafe_code>(event.reason),
                        .retryable = is_retryable(event.reason),
                        .stop_string = event.stop_string,
                        .kv_bytes_verified = event.delivery.verified_bytes,
                        .progress = event.progress,
                        .progress_total = event.progress_total};
  for (const auto [token, logprob] : event.top) {
    exported.top_tokens[exported.top_count] = token;
    exported.top_logprobs[exported.top_count++] = logprob;
  }
  if (event.record) {
    export_record(*event.record, exported);
    copy_text(event.text, exported.message);
    copy_text(event.delivery.transport, exported.transport);
  } else {
    exported.text_size = copy_text(event.text, exported.text);
  }
  return exported;
}

}  // namespace

kvsafe_code kvsafe_queue_create(kvsafe_queue* queue, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(auto created, EventQueue::create());
    return publish(queue, std::move(created));
  });
}

kvsafe_code kvsafe_queue_poll(kvsafe_queue queue, kvsafe_event* events, size_t capacity,
                              size_t stride, size_t* count, int32_t timeout_ms,
                              kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_TRY(require(count, "count"));
    *count = 0;
    KVSAFE_TRY(require(events, "events"));
    KVSAFE_TRY(check_stride<kvsafe_event>(stride));
    if (capacity == 0) return fail(Code::kInvalidArgument, "capacity is 0");
    KVSAFE_ASSIGN(const auto found, find(queue));
    std::optional<Duration> timeout;
    if (timeout_ms >= 0) timeout = std::chrono::milliseconds(timeout_ms);
    KVSAFE_ASSIGN(std::list<Event> taken, found->take(capacity, timeout));
    for (const Event& event : taken) write_element(export_event(event), events, (*count)++, stride);
    found->recycle(std::move(taken));
    return {};
  });
}

kvsafe_code kvsafe_queue_get_fd(kvsafe_queue queue, int* fd, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_TRY(require(fd, "fd"));
    KVSAFE_ASSIGN(const auto found, find(queue));
    *fd = found->fd();
    return {};
  });
}

kvsafe_code kvsafe_queue_release(kvsafe_queue queue, kvsafe_error* error) {
  return enter(error, [&] { return take(queue).map([](const auto& taken) { taken->close(); }); });
}

kvsafe_code kvsafe_scope_create(const char* tenant, size_t tenant_size, const char* adapter,
                                size_t adapter_size, const char* salt, size_t salt_size,
                                kvsafe_scope* scope, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto tenant_field, read_text(tenant, tenant_size, "tenant"));
    KVSAFE_ASSIGN(const auto adapter_field, read_text(adapter, adapter_size, "adapter"));
    KVSAFE_ASSIGN(const auto salt_field, read_text(salt, salt_size, "salt"));
    KVSAFE_ASSIGN(Scope made, Scope::make(tenant_field, adapter_field, salt_field));
    return publish(scope, std::make_shared<const Scope>(std::move(made)));
  });
}

kvsafe_code kvsafe_scope_create_shared(kvsafe_scope base, const char* group, size_t group_size,
                                       kvsafe_scope* scope, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(base));
    KVSAFE_ASSIGN(const auto group_field, read_text(group, group_size, "group"));
    if (group_field.empty()) return fail(Code::kInvalidArgument, "group is empty; give it a name");
    KVSAFE_ASSIGN(Scope made, Scope::make(found->tenant, found->adapter, found->salt, group_field));
    return publish(scope, std::make_shared<const Scope>(std::move(made)));
  });
}

kvsafe_code kvsafe_scope_hash_pages(kvsafe_scope scope, const uint32_t* tokens, size_t token_count,
                                    uint32_t page_tokens, uint64_t* hashes, size_t capacity,
                                    size_t* count, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const uint64_t size,
                  read_limit(page_tokens, kDefaultPageTokens, kMaxPageTokens, "page_tokens"));
    KVSAFE_ASSIGN(const Prompt prompt, read_prompt(scope, tokens, token_count));
    return write_array(page_hashes(prompt, size), hashes, capacity, count);
  });
}

kvsafe_code kvsafe_scope_release(kvsafe_scope scope, kvsafe_error* error) {
  return release(scope, error);
}

kvsafe_code kvsafe_key_generate(const char* path, kvsafe_error* error) {
  return enter(error, [&] {
    return read_required_string(path, kMaxPathBytes, "path").and_then(generate_key_file);
  });
}
