#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <limits>
#include <map>
#include <span>
#include <sstream>

#include "kvsafe.h"
#include "tools/kvsafe/commands.h"
#include "tools/kvsafe/size.h"
#include "tools/kvsafe/syntax.h"

namespace kvsafe::cli {
namespace {

// An option with one value, which `store` takes or refuses.
template <typename Store>
CLI::Option* add_value(CLI::App& app, const std::string& name, const Store& store,
                       const std::string& help) {
  const CLI::callback_t callback = [store](const CLI::results_t& values) {
    store(values.front());
    return true;
  };
  return app.add_option(name, callback, help);
}

// The same, for one that may be given many times.
template <typename Store>
CLI::Option* add_repeated(CLI::App& app, const std::string& name, const Store& store,
                          const std::string& help) {
  const CLI::callback_t callback = [store](const CLI::results_t& values) {
    for (const std::string& value : values) store(value);
    return true;
  };
  return app.add_option(name, callback, help + "; repeat it for several")->take_all();
}

// CLI11's own conversions read "010" as eight, and let some numbers wrap round.
// The library takes zero for "the default", which is not what someone who types it means.
template <typename Integer>
void add_integer(CLI::App& app, const std::string& name, Integer& target, const std::string& help,
                 uint64_t least = 1, uint64_t most = std::numeric_limits<Integer>::max()) {
  const auto store = [name, &target, least, most](const std::string& text) {
    if (parse_number(text, target) && target >= least && target <= most) return;
    throw CLI::ValidationError(
        name, fmt::format("\"{}\" is not a whole number from {} to {}", text, least, most));
  };
  add_value(app, name, store, help)->type_name("N");
}

CLI::Option* add_text(CLI::App& app, const std::string& name, const std::string& placeholder,
                      std::optional<std::string>& target, const std::string& help) {
  const auto store = [&target](const std::string& text) { target = text; };
  return add_value(app, name, store, help)->type_name(placeholder);
}

CLI::Option* add_model(CLI::App& app, NodeOptions& node) {
  return app.add_option("--model", node.model_path, "A Hugging Face checkpoint folder")
      ->type_name("DIR");
}

CLI::Option* add_key_file(CLI::App& app, NodeOptions& node) {
  return add_text(app, "--key-file", "FILE", node.key_file,
                  "The cluster key, from `kvsafe keygen`");
}

CLI::Option* add_prefill_addresses(CLI::App& app, std::vector<std::string>& addresses,
                                   NodeOptions& node, const std::string& names = "--prefill",
                                   const std::string& remark = " (default: prefill here)") {
  CLI::Option* prefill =
      app.add_option(names, addresses, "A prefill node; repeat it for several" + remark)
          ->type_name("HOST:PORT")
          ->allow_extra_args(false);
  return prefill->needs(add_key_file(app, node));
}

CLI::Option* add_scope_field(CLI::App& app, const std::string& name, std::string& target,
                             const std::string& help) {
  return app.add_option(name, target, help)->type_name("NAME")->check([](const std::string& text) {
    if (text.size() <= kMaxTenantBytes) return std::string();
    return fmt::format("{} bytes exceed the limit of {}", text.size(), kMaxTenantBytes);
  });
}

void add_dtype(CLI::App& app, const std::string& name, uint32_t& dtype,
               const std::map<std::string, uint32_t>& choices, const std::string& help) {
  add_value(
      app, name, [&dtype, choices](const std::string& choice) { dtype = choices.at(choice); }, help)
      ->type_name("TYPE")
      ->check(CLI::IsMember(choices));
}

// The node options that a plan takes too.
void add_sizing_options(CLI::App& app, NodeOptions& node) {
  app.option_defaults()->group("Node options");
  add_integer(app, "--context", node.context_tokens,
              "The longest request, in tokens (default: the model's)");
  add_integer(app, "--max-running", node.max_running,
              fmt::format("Requests that hold pages at once (default: {})", kDefaultMaxRunning));
  add_integer(app, "--threads", node.threads, "Compute threads (default: one for each processor)");
  add_integer(app, "--chunk-tokens", node.chunk_tokens, "Prompt tokens in one step (default: 512)");
  add_integer(app, "--page-tokens", node.page_tokens, "Tokens in one KV page (default: 16)");
  const auto dtypes = std::span(kKvDtypes).first(std::size(kKvDtypes) - (app.get_name() != "plan"));
  add_dtype(app, "--kv-dtype", node.kv_dtype, {dtypes.begin(), dtypes.end()},
            "How KV is stored (default: f16)");
  app.add_option("--device", node.device, "Where the model runs (default: cpu)")
      ->type_name("cpu|cuda:N");
}

void add_node_options(CLI::App& app, NodeOptions& node) {
  add_sizing_options(app, node);
  add_dtype(app, "--activation-dtype", node.activation_dtype,
            {{"f32", KVSAFE_DTYPE_F32}, {"bf16", KVSAFE_DTYPE_BF16}},
            "What linear layers round their inputs to (default: f32); bf16 is faster and less "
            "precise, and needs a GPU or AVX512-BF16");
  add_integer(app, "--pool-tokens", node.pool_tokens,
              "The KV pool's size (default: the context, but at least 16384)");
  app.add_flag("--allow-short-pool", node.allow_short_pool,
               "Start even if the pool is smaller than the context, and enforce that limit");
  app.add_option("--transport", node.transport, "How KV moves between nodes (default: auto)")
      ->type_name("NAME")
      ->check(CLI::IsMember({"auto", "tcp", "shm", "verbs", "nccl"}));
  app.add_flag("--trusted-fabric", node.trusted_fabric,
               "Let KV cross the network unencrypted, if the peer agrees");
  add_integer(app, "--transfer-threads", node.transfer_threads,
              "Threads that move and hash KV (default: the processors, up to 4)");
  app.add_option("--rdma-devices", node.rdma_devices, "RDMA ports to use (default: all active)")
      ->type_name("DEVICE[:PORT[:GID]],...");
  add_integer(app, "--rdma-traffic-class", node.rdma_traffic_class,
              "RoCE's DSCP and ECN byte, for a lossless class (default: 0)", 0, 255);
  add_integer(app, "--rdma-service-level", node.rdma_service_level,
              "InfiniBand's service level, or a VLAN's priority (default: 0)", 0, 15);
  add_integer(app, "--peer-timeout-ms", node.peer_timeout_ms,
              "A peer that is silent for this long is dead (default: 5000)");
}

// For the commands that serve requests.
void add_serving_options(CLI::App& app, NodeOptions& node, MonitorOptions& monitor) {
  add_node_options(app, node);
  app.option_defaults()->group("Serving options");
  add_integer(app, "--max-requests", node.max_requests,
              "Requests that run or wait; any more are rejected (default: 4096)");
  add_integer(app, "--offload-tokens", node.offload_tokens,
              "Host memory for evicted and preempted pages (default: 0, which is none)", 0);
  app.add_flag("--no-prefix-cache", node.no_prefix_cache, "Let no request reuse another's pages");
  add_integer(app, "--tenant-pool-tokens", node.tenant_pool_tokens,
              "The most of the pool that one tenant's requests hold (default: all)");
  add_integer(app, "--tenant-max-requests", node.tenant_max_requests,
              "The most requests that one tenant has (default: the node's limit)");
  add_text(app, "--metrics-file", "FILE", monitor.metrics_path,
           "Keep the node's metrics here, as Prometheus text, fresh each second");
  add_text(app, "--events", "FILE", monitor.events_path,
           "Append cache events and audit records to this file or pipe, as JSON Lines");
}

void add_real(CLI::App& app, const RealSetting& real, RequestSettings& settings) {
  std::string name = fmt::format("--{}", real.name);
  std::ranges::replace(name, '_', '-');
  const auto store = [name, &real, &settings](const std::string& text) {
    if (double value = 0; parse_number(text, value) && real.store(value, settings)) return;
    throw CLI::ValidationError(name, fmt::format("\"{}\" is not {}", text, real.expected));
  };
  add_value(app, name, store, std::string(real.help))->type_name("X");
}

// The library judges their sizes and values.
void add_request_lists(CLI::App& app, RequestSettings& settings) {
  const auto store_bias = [&settings](std::string_view text) {
    if (const size_t equals = text.find('=');
        equals != std::string_view::npos &&
        parse_number(text.substr(0, equals), settings.bias_tokens.emplace_back()) &&
        parse_number(text.substr(equals + 1), settings.bias_values.emplace_back())) {
      return;
    }
    throw CLI::ValidationError(
        "--logit-bias", fmt::format("\"{}\" is not a token id and a number, such as 42=-5", text));
  };
  add_repeated(app, "--logit-bias", store_bias, "Add -100 to 100, or -inf, to a token's logit")
      ->type_name("ID=X");

  const auto store_string = [&settings](const std::string& text) {
    settings.stop_strings.push_back(text);
  };
  add_repeated(app, "--stop", store_string, "End the reply before this text")->type_name("TEXT");

  const auto store_token = [&settings](const std::string& text) {
    if (parse_number(text, settings.stop_tokens.emplace_back())) return;
    throw CLI::ValidationError("--stop-token-id", fmt::format("\"{}\" is not a token id", text));
  };
  add_repeated(app, "--stop-token-id", store_token, "End the reply on this token")->type_name("ID");

  const auto store_allowed = [&allowed = settings.allowed_tokens](const std::string& text) {
    if (!allowed) allowed.emplace();
    if (parse_number(text, allowed->emplace_back())) return;
    throw CLI::ValidationError("--allowed-token-id", fmt::format("\"{}\" is not a token id", text));
  };
  add_repeated(app, "--allowed-token-id", store_allowed, "Generate only this token")
      ->type_name("ID");
}

void add_request_settings(CLI::App& app, RequestSettings& settings) {
  app.option_defaults()->group("Request options (the defaults for each line of --requests)");
  add_integer(app, "--max-tokens", settings.max_tokens,
              fmt::format("The most tokens to generate (default: {})", settings.max_tokens));
  for (const RealSetting& real : kRealSettings) add_real(app, real, settings);
  add_integer(app, "--top-k", settings.top_k,
              "Keep so many of the likeliest tokens (default: 0, which is all)", 0);
  add_integer(app, "--top-logprobs", settings.top_logprobs,
              "With --json, list so many of the likeliest tokens (default: 0)", 0,
              KVSAFE_MAX_TOP_LOGPROBS);
  add_request_lists(app, settings);
  add_integer(app, "--seed", settings.seed, "The same seed gives the same tokens (default: 0)", 0);
  add_scope_field(app, "--tenant", settings.tenant,
                  "Whose request it is; without one, it shares no cached KV");
  add_scope_field(app, "--share-group", settings.share_group,
                  "Share cached KV with the other tenants that name this group");
  const auto store_priority = [&priority = settings.priority](const std::string& text) {
    if (parse_number(text, priority) && priority >= -kMaxPriority && priority <= kMaxPriority)
      return;
    throw CLI::ValidationError("--priority", fmt::format("\"{}\" is not {}", text, kPriorityRule));
  };
  add_value(app, "--priority", store_priority,
            "A higher one gets pages first; -100 to 100 (default: 0)")
      ->type_name("N");
  const auto store_trace = [&settings](const std::string& text) {
    if (parse_trace_id(text, settings.trace_id)) return;
    throw CLI::ValidationError("--trace-id", fmt::format("\"{}\" is not {}", text, kTraceIdRule));
  };
  add_value(app, "--trace-id", store_trace, "Name the request in both nodes' logs")
      ->type_name("HEX");
  app.add_flag("--ignore-eos", settings.ignore_eos, "Do not stop on the model's stop tokens");
  add_integer(app, "--timeout-ms", settings.timeout_ms,
              "Fail a request that has not ended by then (default: never)");
}

void add_prefill(CLI::App& parent, PrefillCommand& command, CommandLine& chosen) {
  CLI::App& app = *parent.add_subcommand("prefill", "Compute prompts for decode nodes");
  add_model(app, command.node)->required();
  add_text(app, "--listen", "HOST:PORT", command.node.listen_address,
           "Where to listen; port 0 picks one")
      ->required();
  add_key_file(app, command.node)->required();
  add_integer(app, "--drain-timeout-ms", command.drain_timeout_ms,
              fmt::format("How long requests may go on after a signal (default: {})",
                          command.drain_timeout_ms));
  add_serving_options(app, command.node, command.monitor);
  app.footer(
      "Prints \"listening on HOST:PORT\" when it is ready. On SIGTERM or SIGINT it finishes its\n"
      "requests, prints its totals as a line of JSON, and exits; a second signal ends it at once.\n"
      "On SIGHUP it reads its key file again.");
  app.callback([&] { chosen = command; });
}

void add_generate(CLI::App& parent, GenerateCommand& command, CommandLine& chosen) {
  CLI::App& app = *parent.add_subcommand("generate", "Run prompts on a decode node");
  add_model(app, command.node)->required();
  CLI::Option* prompt = add_text(app, "--prompt", "TEXT", command.prompt, "The text to continue");
  add_text(app, "--requests", "FILE", command.requests_path,
           "JSON Lines, run concurrently; - is standard input")
      ->excludes(prompt);
  add_prefill_addresses(app, command.prefill_addresses, command.node);
  app.add_flag("--json", command.json, "Print a line of JSON for each request, in input order");
  app.add_flag("--stats", command.stats, "End with the node's totals, as JSON on standard error");
  add_request_settings(app, command.settings);
  add_serving_options(app, command.node, command.monitor);
  app.footer(
      "A line of --requests has \"prompt\" (text) or \"tokens\" (ids), and any request options:\n"
      "  {\"prompt\": \"Once upon a time\", \"max_tokens\": 32, \"tenant\": \"acme\"}");
  app.callback([&] {
    if (!command.prompt && !command.requests_path) {
      throw CLI::RequiredError("--prompt or --requests");
    }
    chosen = command;
  });
}

void add_preflight(CLI::App& parent, PreflightCommand& command, CommandLine& chosen) {
  CLI::App& app = *parent.add_subcommand("preflight", "Check a deployment before it takes traffic");
  add_model(app, command.node)->required();
  add_prefill_addresses(app, command.prefill_addresses, command.node);
  app.add_flag("--json", command.json, "Print one JSON object, and no table");
  add_node_options(app, command.node);
  app.footer(
      "Give it the decode node's options. It compares each pool with the context, and then checks\n"
      "the output at full length, which occupies a whole context on each prefill node.");
  app.callback([&] { chosen = command; });
}

void add_doctor(CLI::App& parent, DoctorCommand& command, CommandLine& chosen) {
  CLI::App& app =
      *parent.add_subcommand("doctor", "List transports, devices and limits, and measure a link");
  const CLI::Option* model = add_model(app, command.node);
  add_prefill_addresses(app, command.prefill_addresses, command.node, "--prefill,--peer",
                        " (default: measure no link)");
  app.add_flag("--json", command.json, "Print one JSON object, and no table");
  add_node_options(app, command.node);
  app.footer(
      "Alone, it needs no model and no key. With --prefill it starts a decode node, and times\n"
      "verified hand-offs from each prefill node. They compute nothing, so it may be serving.");
  app.callback([&, model] {
    if (!command.prefill_addresses.empty() && model->empty()) {
      throw CLI::ValidationError(
          "measuring a link needs --model, since a node refuses peers with another model; give "
          "the prefill node's checkpoint");
    }
    chosen = command;
  });
}

void add_purge(CLI::App& parent, PurgeCommand& command, CommandLine& chosen) {
  CLI::App& app = *parent.add_subcommand("purge", "Zero a tenant's cached pages on prefill nodes");
  add_model(app, command.node)->required();
  add_prefill_addresses(app, command.prefill_addresses, command.node, "--prefill", "")->required();
  add_scope_field(app, "--tenant", command.tenant, "Whose pages to purge")->required();
  add_node_options(app, command.node);
  app.footer("Give it the decode node's options. It fails unless every prefill node confirms.");
  app.callback([&] { chosen = command; });
}

void add_plan(CLI::App& parent, PlanCommand& command, CommandLine& chosen) {
  CLI::App& app = *parent.add_subcommand("plan", "Size a node from a model's config.json alone");
  app.add_option("--model", command.node.model_path, "A config.json, or the folder that holds it")
      ->type_name("PATH")
      ->required();
  add_integer(app, "--concurrency", command.concurrency,
              "Requests of the full context at once (default: 1, or all that --memory holds)");
  const auto store_memory = [&value = command.memory_bytes](const std::string& text) {
    value = parse_size(text).value_or(0);
    if (value != 0) return;
    throw CLI::ValidationError(
        "--memory",
        fmt::format("\"{}\" is not a size from 1 byte to 8EiB, such as 80GiB or 1.5TB", text));
  };
  add_value(app, "--memory", store_memory, "The memory to fit in: 80GiB, 80G (decimal), or bytes")
      ->type_name("SIZE");
  app.add_flag("--json", command.json, "Print one JSON object, and no table");
  add_sizing_options(app, command.node);
  app.footer(
      "Without --memory, it gives the memory that the context and the concurrency need. With it,\n"
      "the most requests that fit; or, given --concurrency too, the longest context.");
  app.callback([&] { chosen = command; });
}

void add_keygen(CLI::App& parent, KeygenCommand& command, CommandLine& chosen) {
  CLI::App& app = *parent.add_subcommand("keygen", "Make a cluster key, for every node to share");
  app.add_option("FILE", command.path, "Where to write it; never overwritten")
      ->type_name("")
      ->required();
  app.callback([&] { chosen = command; });
}

// In the order that CLI11 takes them. It would read `--tenant= --json` as the tenant "--json", so
// an empty value becomes an argument of its own.
std::vector<std::string> reversed_arguments(int argc, const char* const* argv) {
  std::vector<std::string> arguments;
  for (int index = argc - 1; index > 0; --index) {
    std::string argument = argv[index];
    if (argument.starts_with("--") && argument.find_first_of("= ") == argument.size() - 1 &&
        argument.back() == '=') {
      arguments.emplace_back();
      argument.pop_back();
    }
    arguments.push_back(std::move(argument));
  }
  return arguments;
}

// The whole command line, and where it puts what it reads.
struct Parser {
  Parser() {
    app.set_version_flag("--version", fmt::format("kvsafe {}", kvsafe_version()));
    app.require_subcommand(0, 1);
    app.failure_message([](const CLI::App*, const CLI::Error& error) {
      return fmt::format("kvsafe: {}\nRun it with --help for the options.\n", error.what());
    });
    app.footer(
        "Exit status: 0, all finished or passed; 1, some did not; 2, bad usage or configuration.");
    add_prefill(app, prefill, chosen);
    add_generate(app, generate, chosen);
    add_preflight(app, preflight, chosen);
    add_doctor(app, doctor, chosen);
    add_purge(app, purge, chosen);
    add_plan(app, plan, chosen);
    add_keygen(app, keygen, chosen);
  }

  CLI::App app{"Safe disaggregated LLM inference.", "kvsafe"};
  CommandLine chosen = ExitStatus::kBadUsage;
  PrefillCommand prefill;
  GenerateCommand generate;
  PreflightCommand preflight;
  DoctorCommand doctor;
  PurgeCommand purge;
  PlanCommand plan;
  KeygenCommand keygen;
};

OptionSyntax syntax_of(const CLI::Option& option) {
  OptionSyntax syntax{.help = option.get_description(),
                      .group = option.get_group(),
                      .is_required = option.get_required()};
  for (const std::string& name : option.get_snames()) syntax.names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) syntax.names.push_back("--" + name);
  if (option.get_expected_min() == 0) return syntax;

  // CLI11 writes a set of choices after the placeholder, as in TYPE:{bf16,f16}.
  const std::string type = option.get_positional() ? option.get_name() : option.get_type_name();
  const size_t brace = type.find(":{");
  syntax.placeholder = type.substr(0, brace);
  if (brace != std::string::npos) {
    std::istringstream choices(type.substr(brace + 2, type.size() - brace - 3));
    for (std::string choice; std::getline(choices, choice, ',');) syntax.choices.push_back(choice);
  }
  return syntax;
}

CommandSyntax syntax_of(const CLI::App& app) {
  CommandSyntax syntax{
      .name = app.get_name(), .summary = app.get_description(), .remarks = app.get_footer()};
  for (const CLI::Option* option : app.get_options()) syntax.options.push_back(syntax_of(*option));
  return syntax;
}

}  // namespace

CommandLine parse_command_line(int argc, const char* const* argv) {
  Parser parser;
  try {
    parser.app.parse(reversed_arguments(argc, argv));
  } catch (const CLI::ParseError& error) {
    return parser.app.exit(error) == 0 ? ExitStatus::kSuccess : ExitStatus::kBadUsage;
  }
  if (parser.app.get_subcommands().empty()) std::cerr << parser.app.help();
  return parser.chosen;
}

Syntax describe_command_line() {
  Parser parser;
  Syntax syntax{.program = syntax_of(parser.app)};
  for (const CLI::App* command : parser.app.get_subcommands({})) {
    syntax.commands.push_back(syntax_of(*command));
  }
  return syntax;
}

}  // namespace kvsafe::cli
