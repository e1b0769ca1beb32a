#include "abi/arguments.h"

using namespace kvsafe;
using namespace kvsafe::abi;

namespace {

constexpr std::chrono::seconds kDefaultMaskTimeout{10};

Result<SamplingOptions> read_sampling_options(const kvsafe_request_options& given) {
  SamplingOptions options{.temperature = given.temperature,
                          .seed = given.seed,
                          .top_k = given.top_k,
                          .top_p = if_set(given.top_p).value_or(1),
                          .min_p = given.min_p,
                          .penalties = {.repetition = if_set(given.repetition_penalty).value_or(1),
                                        .frequency = given.frequency_penalty,
                                        .presence = given.presence_penalty},
                          .top_logprobs = given.top_logprobs};
  KVSAFE_ASSIGN(options.bias, find_optional(given.bias));
  return options;
}

Result<GenerateOptions> read_generate_options(const kvsafe_request_options& given,
                                              const Node& node) {
  KVSAFE_TRY(read_limit(given.keep_logits, 0, KeptLogits::kMaxRows, "keep_logits"));
  GenerateOptions options{.prefill = static_cast<PrefillId>(given.prefill),
                          .tokenizer = node.tokenizer(),
                          .priority = given.priority,
                          .kept_logits = given.keep_logits};
  std::ranges::copy(given.trace_id, options.trace.begin());
  KVSAFE_ASSIGN(const bool uses_masks, read_flag(given.use_masks, "use_masks"));
  KVSAFE_ASSIGN(const auto mask_timeout,
                read_duration(given.mask_timeout_ms, kDefaultMaskTimeout, "mask_timeout_ms"));
  if (uses_masks) options.mask_timeout = mask_timeout;
  KVSAFE_ASSIGN(options.sampling, read_sampling_options(given));
  KVSAFE_ASSIGN(options.stops, find_optional(given.stops));
  KVSAFE_ASSIGN(options.ignore_eos, read_flag(given.ignore_eos, "ignore_eos"));
  if (given.max_tokens != 0) options.max_tokens = given.max_tokens;
  if (given.timeout_ms != 0) {
    KVSAFE_ASSIGN(options.timeout, read_duration(given.timeout_ms, {}, "timeout_ms"));
  }
  KVSAFE_TRY(options.check(node.info().vocab_size));
  return options;
}

Result<std::shared_ptr<RequestEntry>> find_masked(kvsafe_request request) {
  KVSAFE_ASSIGN(auto found, find(request));
  if (found->mask_is_due) return found;
  return fail(Code::kInvalidState, "the request was not submitted with use_masks");
}

// One answer a token, so that a host cannot fill the node's line of tasks.
Status answer_for_token(const RequestEntry& entry, const Task& post) {
  if (!entry.mask_is_due->exchange(false)) {
    return fail(Code::kInvalidState, "the next token has its mask; wait for that token's event");
  }
  post();
  return {};
}

Status submit_request(const std::shared_ptr<Node>& node, const Token* tokens, size_t token_count,
                      const kvsafe_request_options* options, kvsafe_queue queue, uint64_t user_data,
                      kvsafe_request* request) {
  KVSAFE_ASSIGN(const auto given, read_optional_struct(options));
  KVSAFE_ASSIGN(const GenerateOptions generate, read_generate_options(given, *node));
  KVSAFE_ASSIGN(Prompt prompt, read_prompt(given.scope, tokens, token_count));
  KVSAFE_ASSIGN(const auto operation,
                begin_operation(queue, user_data, node->stop_reason(), State::kPending));

  const RequestId id = node->new_request_id();
  const auto entry = std::make_shared<RequestEntry>(
      std::make_shared<KeptLogits>(given.keep_logits), node->prepare_cancel(id), node, id,
      generate.mask_timeout ? std::make_shared<std::atomic<bool>>(true) : nullptr);
  return publish(request, entry, [&] {
    node->submit(id, std::move(prompt), generate,
                 std::make_unique<HostRecipient>(operation, node->wakeups(), entry->logits,
                                                 entry->mask_is_due));
    operation->mark_started();
    return Status();
  });
}

}  // namespace

kvsafe_code kvsafe_request_submit(kvsafe_node node, const uint32_t* tokens, size_t token_count,
                                  const kvsafe_request_options* options, kvsafe_queue queue,
                                  uint64_t user_data, kvsafe_request* request,
                                  kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_decode(node));
    return submit_request(found, tokens, token_count, options, queue, user_data, request);
  });
}

kvsafe_code kvsafe_request_submit_text(kvsafe_node node, const char* text, size_t text_size,
                                       const kvsafe_request_options* options, kvsafe_queue queue,
                                       uint64_t user_data, kvsafe_request* request,
                                       kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_decode(node));
    KVSAFE_ASSIGN(const auto given, read_text(text, text_size, "text"));
    if (!found->tokenizer()) {
      return fail(Code::kInvalidArgument,
                  "the node has no tokenizer; give it one, or submit tokens");
    }
    KVSAFE_ASSIGN(
        const std::vector<Token> tokens,
        found->tokenizer()->encode(given, {.add_template = true, .match_special = false}));
    return submit_request(found, tokens.data(), tokens.size(), options, queue, user_data, request);
  });
}

kvsafe_code kvsafe_request_cancel(kvsafe_request request, kvsafe_error* error) {
  return cancel(request, error);
}

kvsafe_code kvsafe_request_set_mask(kvsafe_request request, const uint32_t* mask, size_t word_count,
                                    kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_masked(request));
    KVSAFE_ASSIGN(const auto words, read_array(mask, word_count, TokenMask::kMaxWords, "mask"));
    const auto node = found->node.lock();
    if (!node) return {};
    return answer_for_token(*found,
                            node->prepare_mask(found->id, {words, node->info().vocab_size}));
  });
}

kvsafe_code kvsafe_request_fail_mask(kvsafe_request request, const char* message,
                                     kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_masked(request));
    const auto node = found->node.lock();
    if (!node) return {};
    Error why{Code::kGrammar, message ? read_message(message) : "the host's grammar failed"};
    return answer_for_token(*found, node->prepare_abort(found->id, std::move(why)));
  });
}

kvsafe_code kvsafe_request_get_logits(kvsafe_request request, size_t index, float* logits,
                                      size_t capacity, size_t* count, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(request));
    KVSAFE_ASSIGN(const std::vector<float> row, found->logits->row(index));
    return write_array(row, logits, capacity, count);
  });
}

kvsafe_code kvsafe_request_release(kvsafe_request request, kvsafe_error* error) {
  return cancel_and_release(request, error);
}
