#include <fmt/core.h>

#include <string>
#include <string_view>

#include "tools/kvsafe/commands.h"
#include "tools/kvsafe/json.h"
#include "tools/kvsafe/node.h"
#include "tools/kvsafe/size.h"

namespace kvsafe::cli {
namespace {

// The options that start the node that was planned, if one was.
std::string spell_options(const NodeOptions& node, const kvsafe_plan& plan) {
  if (plan.weight_bytes == 0) return "";
  std::string text =
      fmt::format("--context {} --pool-tokens {}", plan.context_tokens, plan.pool_tokens);
  for (const auto& [name, dtype] : kKvDtypes) {
    if (dtype == node.kv_dtype) text += fmt::format(" --kv-dtype {}", name);
  }
  if (node.device != "cpu") text += " --device " + node.device;
  for (const auto& [name, value] : {std::pair{"page-tokens", node.page_tokens},
                                    {"chunk-tokens", node.chunk_tokens},
                                    {"max-running", node.max_running},
                                    {"threads", node.threads}}) {
    if (value != 0) text += fmt::format(" --{} {}", name, value);
  }
  return text;
}

std::string to_json(const kvsafe_plan& plan, std::string_view options) {
  return to_text({
      {"context_tokens", plan.context_tokens},
      {"concurrency", plan.concurrency},
      {"pool_tokens", plan.pool_tokens},
      {"model_context_tokens", plan.model_context_tokens},
      {"token_bytes", plan.token_bytes},
      {"pool_bytes", plan.pool_bytes},
      {"weight_bytes", plan.weight_bytes},
      {"working_bytes", plan.working_bytes},
      {"total_bytes", plan.total_bytes},
      {"node_options", options},
  });
}

std::string to_table(const kvsafe_plan& plan, uint64_t memory_bytes, std::string_view options) {
  std::string table;
  const auto add_row = [&table](std::string_view name, const auto& value, std::string_view note) {
    table += fmt::format("{:<12}{:>12}{}{}\n", name, value, note.empty() ? "" : "  ", note);
  };
  add_row("Context", plan.context_tokens,
          fmt::format("tokens; the model supports {}", plan.model_context_tokens));
  add_row("Concurrency", plan.concurrency, "at once, each of the full context");
  table += '\n';
  add_row("KV pool", format_size(plan.pool_bytes),
          fmt::format("{} tokens of {}", plan.pool_tokens, format_size(plan.token_bytes)));
  if (plan.weight_bytes == 0) {
    return table + "\nNo built-in runner computes this model, so this is one rank's pool alone.\n";
  }
  add_row("Weights", format_size(plan.weight_bytes), "");
  add_row("Working", format_size(plan.working_bytes), "activations, logits and sampling");
  add_row("Total", format_size(plan.total_bytes),
          memory_bytes == 0 ? "" : "of " + format_size(memory_bytes));
  return table + fmt::format("\nNode options: {}\n", options);
}

}  // namespace

ExitStatus run(const PlanCommand& command) {
  Console console;
  NodeOptions node = command.node;
  if (node.max_running == 0 && command.concurrency > kDefaultMaxRunning) {
    node.max_running = command.concurrency;
  }

  const kvsafe_node_config config = to_config(KVSAFE_ROLE_DECODE, node);
  auto plan = defaults<kvsafe_plan>();
  try {
    call(kvsafe_node_plan, &config, command.concurrency, command.memory_bytes, &plan);
  } catch (const Failure& failure) {
    if (failure.code() != KVSAFE_E_POOL_TOO_SMALL) throw;
    console.say(
        fmt::format("nothing fits in {}: {}", format_size(command.memory_bytes), failure.what()));
    if (command.concurrency == 0 &&
        kvsafe_node_plan(&config, 1, command.memory_bytes, &plan, nullptr) == KVSAFE_OK) {
      console.say(fmt::format("one request would fit with --context {}", plan.context_tokens));
    }
    return ExitStatus::kSomeFailed;
  }

  const std::string options = spell_options(node, plan);
  if (!console.deliver(command.json ? to_json(plan, options) + '\n'
                                    : to_table(plan, command.memory_bytes, options))) {
    return ExitStatus::kSomeFailed;
  }
  if (plan.context_tokens < node.context_tokens) {
    console.say(fmt::format("the context of {} tokens does not fit; this plan is for {}",
                            node.context_tokens, plan.context_tokens));
    return ExitStatus::kSomeFailed;
  }
  const uint32_t max_running = node.max_running != 0 ? node.max_running : kDefaultMaxRunning;
  if (command.memory_bytes != 0 && command.concurrency == 0 && plan.concurrency == max_running) {
    console.say(fmt::format("the concurrency stops at --max-running, which is {}", max_running));
  }
  return ExitStatus::kSuccess;
}

}  // namespace kvsafe::cli
