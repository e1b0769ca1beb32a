/* A program written against 1.0, which every later release must run. It uses both layers, its own
 * runner and every struct.
 *
 * Usage: program SCRATCH_PREFIX [grown], the last if the library's structs must be the longer. */

#include <poll.h>

#include "host.h"

static char key_file[4096];
static char config_file[4096];
static int expects_grown_structs;

static void count_line(void* context, uint32_t level, const char* message) {
  CHECK(level >= KVSAFE_LOG_ERROR && message[0] != '\0');
  ++*(int*)context;
}

static void ask_about_the_library(void) {
  char version[32];
  const uint32_t number = kvsafe_version_number();
  sprintf(version, "%u.%u.%u", number / 1000000, number / 1000 % 1000, number % 1000);
  CHECK(strcmp(kvsafe_version(), version) == 0);
  CHECK(number >= KVSAFE_VERSION_NUMBER && number / 1000000 == KVSAFE_VERSION_MAJOR);

  GIVES(KVSAFE_E_UNSUPPORTED, kvsafe_feature_check, "no such feature");
  CHECK(error->code == KVSAFE_E_UNSUPPORTED && !error->retryable);
  CHECK(strstr(error->message, "no such feature") && error->struct_size == sizeof *error);
}

static void inspect_the_network(void) {
  size_t count = 0;
  const kvsafe_network_config* network = new_network(NULL, 0);
  GIVES(KVSAFE_E_BUFFER_TOO_SMALL, kvsafe_network_inspect, network, NULL, 0, sizeof(kvsafe_check),
        &count);
  kvsafe_check* checks = NEW_ARRAY(kvsafe_check, count);
  OK(kvsafe_network_inspect, network, checks, count, sizeof *checks, &count);
  int found_count = 0;
  for (const kvsafe_check* check = checks; check < checks + count; ++check) {
    found_count += strcmp(check->name, "tcp") == 0 || strcmp(check->name, "open_files") == 0;
  }
  CHECK(found_count == 2);
}

static void plan_a_node(void) {
  write_file(config_file,
             "{\"model_type\": \"gpt2\", \"vocab_size\": 50, \"n_positions\": 64, \"n_layer\": 3,"
             " \"n_embd\": 32, \"n_head\": 2}");
  kvsafe_node_config* config = NEW(kvsafe_node_config);
  config->model_path = config_file;
  config->kv_dtype = KVSAFE_DTYPE_F32;
  kvsafe_plan* plan = NEW(kvsafe_plan);
  OK(kvsafe_node_plan, config, 5, 0, plan);
  CHECK(plan->context_tokens == 64 && plan->pool_tokens == 320 && plan->token_bytes == 768);
  CHECK(plan->total_bytes == plan->pool_bytes + plan->weight_bytes + plan->working_bytes);
}

static void run_preflight(kvsafe_node decode, uint32_t prefill) {
  kvsafe_preflight_options* options = NEW(kvsafe_preflight_options);
  options->prefill = prefill;
  options->flags = KVSAFE_PREFLIGHT_LINK;
  kvsafe_preflight preflight;
  OK(kvsafe_preflight_start, decode, options, queue, 0, &preflight);
  await_end();
  kvsafe_check* checks = NEW_ARRAY(kvsafe_check, 2);
  size_t count = 0;
  OK(kvsafe_preflight_get_checks, preflight, checks, 2, sizeof *checks, &count);
  CHECK(count == 2 && strcmp(checks[1].name, "link") == 0 && checks[1].result == KVSAFE_OK);
  CHECK(checks[1].prefill == prefill && strcmp(checks[1].transport, "tcp") == 0);
  CHECK(checks[1].bytes_per_second > 0);
  OK(kvsafe_preflight_release, preflight);
}

static void generate(kvsafe_node decode, uint32_t prefill) {
  const uint32_t unused_token = 0;
  const float no_change = 0;
  kvsafe_request_options* options = NEW(kvsafe_request_options);
  OK(kvsafe_bias_create, &unused_token, &no_change, 1, &options->bias);
  OK(kvsafe_stops_create, &unused_token, 1, NULL, NULL, 0, &options->stops);
  options->scope = new_scope();
  options->max_tokens = REPLY_TOKENS;
  options->prefill = prefill;
  options->trace_id[KVSAFE_TRACE_ID_SIZE - 1] = 7;
  options->keep_logits = 1;
  kvsafe_request request;
  OK(kvsafe_request_submit, decode, prompt, PROMPT_TOKENS, options, queue, 0, &request);

  struct pollfd ready = {.events = POLLIN};
  OK(kvsafe_queue_get_fd, queue, &ready.fd);
  CHECK(poll(&ready, 1, -1) == 1);
  Heard heard = await_end();
  CHECK(is_exact_reply(&heard, PROMPT_TOKENS) && heard.end.reason == KVSAFE_LENGTH);
  CHECK(heard.end.kv_bytes_verified == PROMPT_BYTES - PLANES * SLOT_BYTES);
  CHECK(strcmp(heard.end.transport, "tcp") == 0);
  CHECK(heard.end.trace_id[KVSAFE_TRACE_ID_SIZE - 1] == 7);
  CHECK(heard.end.phase_ns[KVSAFE_PHASE_HANDOFF] > 0);

  float logits[VOCAB_SIZE];
  size_t count = 0;
  OK(kvsafe_request_get_logits, request, 0, logits, VOCAB_SIZE, &count);
  CHECK(count == VOCAB_SIZE && logits[heard.tokens[0]] == 9);
  OK(kvsafe_request_cancel, request);
  OK(kvsafe_request_release, request);
  GIVES(KVSAFE_E_INVALID_HANDLE, kvsafe_request_release, request);

  kvsafe_quota* quota = NEW(kvsafe_quota);
  quota->pool_tokens = PAGE_TOKENS;
  quota->max_requests = 1;
  OK(kvsafe_node_set_quota, decode, "alice", 5, quota);
  OK(kvsafe_request_submit, decode, prompt, PROMPT_TOKENS, options, queue, 0, &request);
  heard = await_end();
  CHECK(heard.end.state == KVSAFE_STATE_REJECTED && heard.end.reason == KVSAFE_E_QUOTA_EXCEEDED);
  OK(kvsafe_request_release, request);
  OK(kvsafe_bias_release, options->bias);
  OK(kvsafe_stops_release, options->stops);
  OK(kvsafe_scope_release, options->scope);
}

static size_t largest_batch;
static int gate[2];

/* Holds the first step until every request is in, so that a later one has several. */
static void submit_after_the_gate(void* context, const kvsafe_step* step) {
  char byte;
  CHECK(read(gate[0], &byte, 1) == 0);
  if (step->sequence_count > largest_batch) largest_batch = step->sequence_count;
  if (expects_grown_structs) {
    const kvsafe_runner_setup* setup = ((Kernels*)context)->setup;
    CHECK(step->struct_size > sizeof *step && step->sequence_stride > sizeof(kvsafe_sequence));
    CHECK(setup->struct_size > sizeof *setup && setup->layout->plane_stride > sizeof(kvsafe_plane));
  }
  submit(context, step);
}

static void generate_in_a_batch(void) {
  Kernels kernels = {0};
  kvsafe_runner* runner = new_runner(&kernels);
  runner->submit = submit_after_the_gate;
  kvsafe_node_config* config = NEW(kvsafe_node_config);
  config->runner = runner;
  kvsafe_request_options* options = NEW(kvsafe_request_options);
  options->max_tokens = REPLY_TOKENS;
  kvsafe_node node;
  kvsafe_request requests[3];
  CHECK(pipe(gate) == 0);
  OK(kvsafe_node_create, config, &node);
  for (size_t index = 0; index < 3; ++index) {
    OK(kvsafe_request_submit, node, prompt, 4 + index, options, queue, index, &requests[index]);
  }
  kvsafe_stats* stats = NEW(kvsafe_stats);
  do {
    OK(kvsafe_node_get_stats, node, stats);
  } while (stats->requests_active < 3);
  close(gate[1]);

  Heard heard[3];
  await_ends(heard, 3);
  for (size_t index = 0; index < 3; ++index) {
    CHECK(is_exact_reply(&heard[index], 4 + index));
    OK(kvsafe_request_release, requests[index]);
  }
  OK(kvsafe_node_release, node);
  CHECK(largest_batch > 1 && kernels.times_released == 1);
}

static void serve(void) {
  Kernels prefill_kernels = {0}, decode_kernels = {0};
  int line_count = 0;
  kvsafe_node prefill, decode;
  OK(kvsafe_node_create, new_node_config(new_network(key_file, 1), &prefill_kernels), &prefill);
  kvsafe_node_config* config = new_node_config(new_network(key_file, 0), &decode_kernels);
  config->log = count_line;
  config->log_context = &line_count;
  OK(kvsafe_node_create, config, &decode);

  kvsafe_node_info* info = NEW(kvsafe_node_info);
  OK(kvsafe_node_get_info, prefill, info);
  CHECK(info->context_tokens == CONTEXT - PAGE_TOKENS && info->vocab_size == VOCAB_SIZE);
  uint32_t number = 0;
  OK(kvsafe_node_add_prefill, decode, info->address, &number);
  generate(decode, number);
  run_preflight(decode, number);

  kvsafe_load* load = NEW(kvsafe_load);
  OK(kvsafe_node_get_load, decode, number, load);
  CHECK(load->connected && load->ready && load->context_tokens == info->context_tokens);
  kvsafe_health* health = NEW(kvsafe_health);
  OK(kvsafe_node_get_health, decode, health);
  CHECK(health->live && health->ready);
  uint32_t unreached = 1;
  OK(kvsafe_node_purge, decode, "alice", 5, &unreached);
  CHECK(unreached == 0);
  OK(kvsafe_node_reload_keys, decode);
  OK(kvsafe_node_remove_prefill, decode, number);

  OK(kvsafe_node_drain, decode, 120000);
  OK(kvsafe_node_get_health, decode, health);
  CHECK(health->live && !health->ready && health->message[0] != '\0');
  kvsafe_stats* stats = NEW(kvsafe_stats);
  OK(kvsafe_node_get_stats, decode, stats);
  CHECK(stats->pages_total == PAGES && stats->pages_in_use == 0);
  CHECK(stats->requests_rejected_total == 1);
  OK(kvsafe_node_release, decode);
  OK(kvsafe_node_release, prefill);
  CHECK(line_count > 0 && prefill_kernels.times_released + decode_kernels.times_released == 2);
}

/* Two more tokens, in a step that has a row of padding first. */
static void guard_a_step(const Claim* claim) {
  kvsafe_row* rows = NEW_ARRAY(kvsafe_row, 2);
  rows[0].token_count = 1;
  rows[1].lease = claim->lease;
  rows[1].position_count = PROMPT_TOKENS;
  rows[1].token_count = 2;
  uint32_t pages[2][PAGES] = {{0}};
  memcpy(pages[1], claim->pages, claim->page_count * sizeof(uint32_t));
  const int64_t slot = (int64_t)claim->pages[2] * PAGE_TOKENS + 2;
  int64_t slots[] = {-1, slot, slot};
  kvsafe_step_tables* tables = NEW(kvsafe_step_tables);
  tables->pages = pages[0];
  tables->row_entries = PAGES;
  tables->slots = slots;
  tables->slot_count = 3;

  kvsafe_code verdicts[2];
  kvsafe_pin pin;
  OK(kvsafe_lease_grow, claim->lease, PROMPT_TOKENS + 2);
  GIVES(KVSAFE_E_OWNERSHIP, kvsafe_pin_step, claim->pool, rows, 2, sizeof *rows, tables, 1,
        sizeof *tables, NULL, verdicts, &pin);
  CHECK(verdicts[0] == KVSAFE_OK && verdicts[1] == KVSAFE_E_OWNERSHIP && error->retryable);
  ++slots[2];
  OK(kvsafe_pin_step, claim->pool, rows, 2, sizeof *rows, tables, 1, sizeof *tables, NULL, verdicts,
     &pin);
  OK(kvsafe_pin_commit, pin);
  OK(kvsafe_lease_check, claim->lease, 0, claim->pages, claim->page_count, PROMPT_TOKENS + 2);
}

/* A transfer for each route of two ranks to one, all into one pin. */
static void move_pages(const Claim* from, const Claim* to) {
  const kvsafe_endpoint source = new_endpoint(from, new_network(key_file, 1));
  const kvsafe_endpoint destination = new_endpoint(to, new_network(key_file, 0));
  kvsafe_endpoint_info* info = NEW(kvsafe_endpoint_info);
  OK(kvsafe_endpoint_get_info, source, info);
  const kvsafe_seal seal = seal_positions(from, 0, PROMPT_TOKENS);

  kvsafe_route* routes = NEW_ARRAY(kvsafe_route, 2);
  uint8_t family[KVSAFE_TICKET_SIZE], ticket[KVSAFE_TICKET_SIZE];
  size_t count = 0, family_size = 0, size = 0;
  OK(kvsafe_route_list, HEADS, 2, 1, routes, 2, sizeof *routes, &count);
  OK(kvsafe_ticket_create, 120000, family, sizeof family, &family_size);
  kvsafe_transfer_options* options = NEW(kvsafe_transfer_options);
  options->timeout_ms = 120000;
  OK(kvsafe_pin_receive, to->lease, NULL, NULL, &options->into);
  for (size_t index = 0; index < count; ++index) {
    kvsafe_region* region = NEW(kvsafe_region);
    region->first_shard = routes[index].first_shard;
    region->shard_count = routes[index].shard_count;
    kvsafe_transfer offer, pull;
    OK(kvsafe_ticket_derive, family, family_size, index, ticket, sizeof ticket, &size);
    OK(kvsafe_transfer_offer, source, ticket, size, from->lease, region, NULL, queue, 0, &offer);
    OK(kvsafe_transfer_add_seal, offer, seal);
    OK(kvsafe_transfer_pull, destination, info->address, ticket, size, to->lease, region, options,
       queue, 1, &pull);
    Heard heard[2];
    await_ends(heard, 2);
    CHECK(heard[0].end.state == KVSAFE_STATE_FINISHED);
    CHECK(heard[1].end.kv_bytes_verified == PROMPT_BYTES / 2);
    OK(kvsafe_transfer_release, offer);
    OK(kvsafe_transfer_release, pull);
  }
  OK(kvsafe_pin_get_verdict, options->into);
  OK(kvsafe_pin_commit, options->into);

  kvsafe_stats* stats = NEW(kvsafe_stats);
  OK(kvsafe_endpoint_get_stats, destination, stats);
  CHECK(stats->kv_bytes_verified_total == PROMPT_BYTES && stats->peers_connected == 1);
  OK(kvsafe_seal_release, seal);
  OK(kvsafe_endpoint_release, destination);
  OK(kvsafe_endpoint_release, source);
}

static void guard_pages(void) {
  static uint8_t memory[PLANES][PAGES * PAGE_BYTES];
  kvsafe_plane* adopted = new_planes();
  for (size_t index = 0; index < PLANES; ++index) {
    adopted[index].base = memory[index];
    adopted[index].size_bytes = sizeof memory[index];
  }
  kvsafe_pool_config* config = new_pool_config(adopted);
  config->end_queue = queue;
  const Claim from = claim_prompt(new_pool_config(new_planes()));
  const Claim to = claim_prompt(config);
  compute_prompt(&from);
  move_pages(&from, &to);
  CHECK(holds_prompt(&to));
  guard_a_step(&to);

  kvsafe_pool_info* info = NEW(kvsafe_pool_info);
  OK(kvsafe_pool_get_info, to.pool, info);
  CHECK(info->context_tokens == CONTEXT && info->pool_tokens == (uint64_t)PAGES * PAGE_TOKENS);
  kvsafe_stats* stats = NEW(kvsafe_stats);
  OK(kvsafe_pool_get_stats, to.pool, stats);
  CHECK(stats->pages_in_use == to.page_count);
  release_claim(&from);
  release_claim(&to);
  CHECK(await_end().end.state == KVSAFE_STATE_FINISHED);
}

int main(int argc, char** argv) {
  CHECK(argc > 1);
  expects_grown_structs = argc > 2;
  snprintf(key_file, sizeof key_file, "%s.key", argv[1]);
  snprintf(config_file, sizeof config_file, "%s.json", argv[1]);
  begin();
  remove(key_file);
  OK(kvsafe_key_generate, key_file);

  ask_about_the_library();
  inspect_the_network();
  plan_a_node();
  generate_in_a_batch();
  serve();
  guard_pages();
  OK(kvsafe_queue_release, queue);
  return 0;
}
