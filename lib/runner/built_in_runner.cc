#include "runner/built_in_runner.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/invariant.h"

namespace kvsafe {
namespace {

// What a table's `context` points to.
struct Loaded {
  ModelDescription model;
  KvShape kv;
  std::unique_ptr<Backend> backend;
  std::string model_id;
  std::string arithmetic;
  kvsafe_layout layout{};
  bool is_attached = false;
};

Status check(const Checkpoint& checkpoint, const RunnerOptions& options) {
  if (options.threads == 0 || options.threads > RunnerOptions::kMaxThreads) {
    return fail(Code::kInvalidArgument, "threads is {}; use 1 to {}", options.threads,
                RunnerOptions::kMaxThreads);
  }
  if (size_of(options.kv_dtype) < 2) {
    return fail(Code::kInvalidArgument,
                "a built-in runner cannot keep KV as {}; use f32, f16 or bf16",
                name_of(options.kv_dtype));
  }
  if (options.activation_dtype != Dtype::kF32 && options.activation_dtype != Dtype::kBf16) {
    return fail(Code::kUnsupported, "activation_dtype is {}; use f32 or bf16",
                name_of(options.activation_dtype));
  }
  if (options.page_tokens == 0) {
    return fail(Code::kInvalidArgument, "page_tokens is 0; use at least 1");
  }
  if (options.activation_dtype == Dtype::kF32) return {};
  for (const Weight* weight : weights_of(checkpoint.description())) {
    const Dtype dtype = checkpoint.dtype_of(*weight);
    if (weight->storage == Weight::Storage::kVector || dtype == Dtype::kBf16) continue;
    return fail(Code::kUnsupported,
                "activation_dtype bf16 needs bf16 weights, but {} is {}; use f32", weight->tensor,
                name_of(dtype));
  }
  return {};
}

kvsafe_code attach(void* context, const kvsafe_runner_setup* setup, kvsafe_error* error) noexcept {
  Loaded& runner = *static_cast<Loaded*>(context);
  const Status status = guarded([&] { return runner.backend->attach(runner.model, *setup); });
  runner.is_attached = status.has_value();
  if (status) return KVSAFE_OK;
  const auto code = static_cast<kvsafe_code>(status.error().code);
  if (error) {
    error->code = code;
    error->retryable = is_retryable(status.error().code) ? 1 : 0;
    error->message[status.error().message.copy(error->message, KVSAFE_MESSAGE_SIZE - 1)] = '\0';
  }
  return code;
}

void submit(void* context, const kvsafe_step* step) noexcept {
  Loaded& runner = *static_cast<Loaded*>(context);
  Status result = guarded([&] {
    invariant(runner.is_attached, "a step came before the runner was attached");
    return runner.backend->run(static_cast<const RunnerStep&>(*step));
  });
  // If this fails, nobody is waiting for the step, so there is nobody to tell.
  guarded([&] { return complete_step(step->id, std::move(result)); });
}

void release(void* context) noexcept { delete static_cast<Loaded*>(context); }

}  // namespace

// The strides are spelled out because the kernels rely on them.
KvShape::KvShape(const ModelDescription& model, const RunnerOptions& options,
                 uint32_t head_alignment)
    : page_tokens_(options.page_tokens) {
  const uint64_t token_stride =
      round_up(model.head_size, head_alignment) * size_of(options.kv_dtype);
  const uint64_t head_stride = options.page_tokens * token_stride;
  const kvsafe_plane plane = {.struct_size = sizeof(kvsafe_plane),
                              .page_stride = model.kv_head_count * head_stride,
                              .token_stride = token_stride,
                              .head_stride = head_stride,
                              .dtype = static_cast<uint32_t>(options.kv_dtype),
                              .head_count = model.kv_head_count,
                              .head_size = model.head_size};
  planes_.assign(2 * model.layers.size(), plane);
}

kvsafe_layout KvShape::layout() const {
  return {.struct_size = sizeof(kvsafe_layout),
          .planes = planes_.data(),
          .plane_count = planes_.size(),
          .plane_stride = sizeof(kvsafe_plane),
          .page_tokens = page_tokens_};
}

Result<kvsafe_runner> load_built_in_runner(const Checkpoint& checkpoint,
                                           const RunnerOptions& options, KvShape kv,
                                           std::unique_ptr<Backend> backend) {
  KVSAFE_TRY(check(checkpoint, options));
  auto runner =
      std::make_unique<Loaded>(Loaded{checkpoint.description(), std::move(kv), std::move(backend)});
  runner->arithmetic = runner->backend->arithmetic(options.activation_dtype);
  runner->layout = runner->kv.layout();

  // The weights are read twice, to pack them and to name them. Each pass counts for half.
  const uint64_t total_bytes = checkpoint.size_bytes();
  const auto report_from = [&](uint64_t earlier_bytes) {
    return [&, earlier_bytes](uint64_t done_bytes) {
      if (options.progress) options.progress((earlier_bytes + done_bytes) / 2, total_bytes);
    };
  };
  KVSAFE_TRY(runner->backend->load(checkpoint, runner->model, options, report_from(0)));
  KVSAFE_ASSIGN(runner->model_id, checkpoint.model_id(report_from(total_bytes)));

  kvsafe_runner table = {.struct_size = sizeof(kvsafe_runner),
                         .model_id = runner->model_id.c_str(),
                         .arithmetic = runner->arithmetic.c_str(),
                         .layout = &runner->layout,
                         .vocab_size = runner->model.vocab_size,
                         .context_tokens = runner->model.context_tokens,
                         .stop_tokens = runner->model.stop_tokens.data(),
                         .stop_token_count = runner->model.stop_tokens.size(),
                         .attach = attach,
                         .submit = submit,
                         .release = release};
  table.context = runner.release();
  return table;
}

void check_sequence(const kvsafe_sequence& sequence, const ModelDescription& model,
                    uint64_t context_tokens, uint64_t page_tokens, uint64_t room_tokens) {
  const uint64_t limit =
      std::min<uint64_t>({context_tokens, model.context_tokens, sequence.page_count * page_tokens});
  invariant(sequence.token_count <= room_tokens, "a step has too many tokens");
  invariant(
      sequence.first_position <= limit && sequence.token_count <= limit - sequence.first_position,
      "a sequence runs past its pages or the context");
  for (const Token token : std::span(sequence.tokens, sequence.token_count)) {
    invariant(token < model.vocab_size, "a token is outside the vocabulary");
  }
}

}  // namespace kvsafe
