/* A program from a later release, compiled with a header whose structs all end in `later`. The
 * library must refuse an input that sets it, and zero it in an output.
 *
 * Usage: newer_structs KEY_FILE */

#include "1.0/host.h"

/* The call succeeds only once the struct sets nothing that the library does not know. */
#define INPUT(type, pointer, function, ...)                         \
  do {                                                              \
    type* input = (type*)(pointer);                                 \
    uint8_t* last_byte = (uint8_t*)(&input->later + 1) - 1;         \
    *last_byte = 1;                                                 \
    GIVES(KVSAFE_E_UNSUPPORTED, function, __VA_ARGS__);             \
    CHECK(strstr(error->message, #type " sets a field at offset")); \
    *last_byte = 0;                                                 \
  } while (0)

/* It fills `count` of the array `out`. */
#define OUTPUT(type, count, call)                                                        \
  do {                                                                                   \
    static const type zero;                                                              \
    type* out = NEW_ARRAY(type, count);                                                  \
    for (size_t at = 0; at < (count); ++at) memset(out[at].later, 1, sizeof zero.later); \
    call;                                                                                \
    for (size_t at = 0; at < (count); ++at) {                                            \
      CHECK(out[at].struct_size == sizeof zero);                                         \
      CHECK(memcmp(out[at].later, zero.later, sizeof zero.later) == 0);                  \
    }                                                                                    \
  } while (0)

static void check_the_serving_layer(const char* key_file) {
  Kernels kernels = {0};
  kvsafe_node node;
  kvsafe_node_config* config = new_node_config(new_network(key_file, 0), &kernels);
  const kvsafe_layout* layout = config->runner->layout;
  INPUT(kvsafe_node_config, config, kvsafe_node_create, config, &node);
  INPUT(kvsafe_network_config, config->network, kvsafe_node_create, config, &node);
  INPUT(kvsafe_runner, config->runner, kvsafe_node_create, config, &node);
  INPUT(kvsafe_layout, layout, kvsafe_node_create, config, &node);
  INPUT(kvsafe_plane, &layout->planes[PLANES - 1], kvsafe_node_create, config, &node);
  OK(kvsafe_node_create, config, &node);

  kvsafe_quota* quota = NEW(kvsafe_quota);
  INPUT(kvsafe_quota, quota, kvsafe_node_set_quota, node, "alice", 5, quota);
  OUTPUT(kvsafe_node_info, 1, OK(kvsafe_node_get_info, node, out));
  OUTPUT(kvsafe_load, 1, OK(kvsafe_node_get_load, node, KVSAFE_PREFILL_LOCAL, out));
  OUTPUT(kvsafe_health, 1, OK(kvsafe_node_get_health, node, out));
  OUTPUT(kvsafe_stats, 1, OK(kvsafe_node_get_stats, node, out));

  kvsafe_request request;
  kvsafe_request_options* options = NEW(kvsafe_request_options);
  INPUT(kvsafe_request_options, options, kvsafe_request_submit, node, prompt, PROMPT_TOKENS,
        options, queue, 0, &request);

  kvsafe_preflight preflight;
  kvsafe_preflight_options* wanted = NEW(kvsafe_preflight_options);
  INPUT(kvsafe_preflight_options, wanted, kvsafe_preflight_start, node, wanted, queue, 0,
        &preflight);
  OK(kvsafe_preflight_start, node, wanted, queue, 0, &preflight);
  await_end();
  size_t count = 0;
  GIVES(KVSAFE_E_BUFFER_TOO_SMALL, kvsafe_preflight_get_checks, preflight, NULL, 0,
        sizeof(kvsafe_check), &count);
  OUTPUT(kvsafe_check, count,
         OK(kvsafe_preflight_get_checks, preflight, out, count, sizeof *out, &count));
  OK(kvsafe_preflight_release, preflight);
  OK(kvsafe_node_release, node);
}

static void check_planning(const char* key_file) {
  char path[4096];
  snprintf(path, sizeof path, "%s.json", key_file);
  write_file(path, "{\"model_type\": \"gpt2\"}");
  kvsafe_node_config* config = NEW(kvsafe_node_config);
  config->model_path = path;
  OUTPUT(kvsafe_plan, 1, OK(kvsafe_node_plan, config, 1, 0, out));
}

static void check_pins(const Claim* claim) {
  kvsafe_pin pin;
  kvsafe_region* region = NEW(kvsafe_region);
  INPUT(kvsafe_region, region, kvsafe_pin_write, claim->lease, region, NULL, &pin);

  kvsafe_row* rows = NEW_ARRAY(kvsafe_row, 2);
  kvsafe_step_tables* tables = NEW(kvsafe_step_tables);
  INPUT(kvsafe_row, &rows[1], kvsafe_pin_step, claim->pool, rows, 2, sizeof *rows, tables, 1,
        sizeof *tables, NULL, NULL, &pin);
  INPUT(kvsafe_step_tables, tables, kvsafe_pin_step, claim->pool, rows, 2, sizeof *rows, tables, 1,
        sizeof *tables, NULL, NULL, &pin);

  kvsafe_seal seals[2];
  size_t count = 0;
  compute_prompt(claim);
  OK(kvsafe_seal_create, claim->lease, NULL, NULL, queue, 0, &seals[0]);
  OK(kvsafe_seal_create, claim->lease, NULL, NULL, queue, 0, &seals[1]);
  OUTPUT(kvsafe_event, 2, OK(kvsafe_queue_poll, queue, out, 2, sizeof *out, &count, -1));
  OK(kvsafe_seal_release, seals[0]);
  OK(kvsafe_seal_release, seals[1]);
}

static void check_transfers(const Claim* claim, const char* key_file) {
  kvsafe_endpoint endpoint;
  kvsafe_endpoint_config* config = NEW(kvsafe_endpoint_config);
  config->network = new_network(key_file, 1);
  INPUT(kvsafe_endpoint_config, config, kvsafe_endpoint_create, claim->pool, config, &endpoint);
  OK(kvsafe_endpoint_create, claim->pool, config, &endpoint);
  OUTPUT(kvsafe_endpoint_info, 1, OK(kvsafe_endpoint_get_info, endpoint, out));

  uint8_t ticket[KVSAFE_TICKET_SIZE];
  size_t size = 0;
  kvsafe_transfer offer;
  kvsafe_transfer_options* options = NEW(kvsafe_transfer_options);
  OK(kvsafe_ticket_create, 0, ticket, sizeof ticket, &size);
  INPUT(kvsafe_transfer_options, options, kvsafe_transfer_offer, endpoint, ticket, size,
        claim->lease, NULL, options, queue, 0, &offer);
  OUTPUT(kvsafe_route, 2, OK(kvsafe_route_list, 2, 2, 1, out, 2, sizeof *out, &size));
  OK(kvsafe_endpoint_release, endpoint);
}

static void check_the_kv_layer(const char* key_file) {
  kvsafe_pool pool;
  kvsafe_pool_config* config = new_pool_config(new_planes());
  INPUT(kvsafe_pool_config, config, kvsafe_pool_create, config, &pool);
  INPUT(kvsafe_group, config->layout->groups, kvsafe_pool_create, config, &pool);
  const Claim claim = claim_prompt(config);
  OUTPUT(kvsafe_pool_info, 1, OK(kvsafe_pool_get_info, claim.pool, out));
  OUTPUT(kvsafe_plane, 1, OK(kvsafe_pool_get_plane, claim.pool, 0, out));
  check_pins(&claim);
  check_transfers(&claim, key_file);
  release_claim(&claim);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  begin();
  remove(argv[1]);
  OK(kvsafe_key_generate, argv[1]);
  OUTPUT(kvsafe_error, 1, CHECK(kvsafe_queue_create(NULL, out) == KVSAFE_E_INVALID_ARGUMENT));
  check_the_serving_layer(argv[1]);
  check_planning(argv[1]);
  check_the_kv_layer(argv[1]);
  OK(kvsafe_queue_release, queue);
  return 0;
}
