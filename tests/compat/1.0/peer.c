/* One end of a recorded session. It prints what became of its work, and stays until its input ends.
 *
 * Usage: peer source|prefill TRANSPORT KEY_FILE         It first prints its address and any ticket.
 *        peer destination|decode|prober TRANSPORT KEY_FILE ADDRESS [TICKET] */

#include "host.h"

static void await_end_of_input(void) {
  while (getchar() != EOF) continue;
}

static void print_end(const kvsafe_event* end) {
  printf("%s %s cached=%d verified=%d over=%s\n", kvsafe_state_name(end->state),
         kvsafe_code_name(end->reason), (int)end->cached_tokens, (int)end->kv_bytes_verified,
         end->transport);
  if (end->message[0]) fprintf(stderr, "%s\n", end->message);
}

/* On a trusted fabric it keeps a position's heads together, which changes the bytes' order. */
static kvsafe_plane* source_planes(const kvsafe_network_config* network) {
  static uint8_t memory[PLANES][PAGES * PAGE_BYTES];
  kvsafe_plane* planes = new_planes();
  for (size_t index = 0; network->trusted_fabric && index < PLANES; ++index) {
    planes[index].base = memory[index];
    planes[index].token_stride = SLOT_BYTES;
    planes[index].head_stride = HEAD_SIZE;
  }
  return planes;
}

/* Its layout has one shard, so that a block has several heads to order. */
static Claim claim_whole_blocks(const kvsafe_plane* planes) {
  kvsafe_pool_config* config = new_pool_config(planes);
  kvsafe_layout* layout = new_layout(planes);
  layout->page_count = PAGES;
  config->layout = layout;
  return claim_prompt(config);
}

static Claim claim_for(const kvsafe_network_config* network, const kvsafe_plane* planes) {
  return network->trusted_fabric ? claim_whole_blocks(planes)
                                 : claim_prompt(new_pool_config(planes));
}

static void be_source(const kvsafe_network_config* network) {
  const Claim claim = claim_for(network, source_planes(network));
  const kvsafe_endpoint endpoint = new_endpoint(&claim, network);
  compute_prompt(&claim);
  const kvsafe_seal first = seal_positions(&claim, 0, PAGE_TOKENS);
  const kvsafe_seal second = seal_positions(&claim, PAGE_TOKENS, 0);

  uint8_t ticket[KVSAFE_TICKET_SIZE];
  size_t size = 0;
  kvsafe_transfer offer;
  OK(kvsafe_ticket_create, 120000, ticket, sizeof ticket, &size);
  OK(kvsafe_transfer_offer, endpoint, ticket, size, claim.lease, NULL, NULL, queue, 0, &offer);
  OK(kvsafe_transfer_add_seal, offer, first);
  OK(kvsafe_transfer_add_seal, offer, second);
  kvsafe_endpoint_info* info = NEW(kvsafe_endpoint_info);
  OK(kvsafe_endpoint_get_info, endpoint, info);
  printf("%s %s\n", info->address, hex_of(ticket, size));

  const Heard heard = await_end();
  print_end(&heard.end);
  await_end_of_input();
  OK(kvsafe_endpoint_release, endpoint);
}

static void be_destination(const kvsafe_network_config* network, const char* address,
                           const char* ticket_hex) {
  const Claim claim = claim_for(network, new_planes());
  const kvsafe_endpoint endpoint = new_endpoint(&claim, network);
  uint8_t ticket[KVSAFE_TICKET_SIZE];
  kvsafe_transfer pull;
  OK(kvsafe_transfer_pull, endpoint, address, ticket, read_hex(ticket_hex, ticket), claim.lease,
     NULL, NULL, queue, 0, &pull);
  const Heard heard = await_end();
  print_end(&heard.end);
  if (heard.end.state == KVSAFE_STATE_FINISHED) CHECK(holds_prompt(&claim));
  await_end_of_input();
  OK(kvsafe_endpoint_release, endpoint);
}

static void be_prefill(const kvsafe_network_config* network) {
  Kernels kernels = {0};
  kvsafe_node node;
  kvsafe_node_info* info = NEW(kvsafe_node_info);
  OK(kvsafe_node_create, new_node_config(network, &kernels), &node);
  OK(kvsafe_node_get_info, node, info);
  printf("%s\n", info->address);

  await_end_of_input();
  kvsafe_stats* stats = NEW(kvsafe_stats);
  OK(kvsafe_node_get_stats, node, stats);
  printf("finished=%d rejected=%d failed=%d sent=%d\n", (int)stats->requests_finished_total,
         (int)stats->requests_rejected_total, (int)stats->requests_failed_total,
         (int)stats->kv_bytes_sent_total);
  OK(kvsafe_node_release, node);
}

static void request(kvsafe_node node, const kvsafe_request_options* options, size_t token_count) {
  kvsafe_request handle;
  OK(kvsafe_request_submit, node, prompt, token_count, options, queue, 0, &handle);
  const Heard heard = await_end();
  print_end(&heard.end);
  if (heard.token_count > 0) CHECK(is_exact_reply(&heard, token_count));
  OK(kvsafe_request_release, handle);
}

static void generate(kvsafe_node node, uint32_t prefill) {
  kvsafe_request_options* options = NEW(kvsafe_request_options);
  options->scope = new_scope();
  options->max_tokens = REPLY_TOKENS;
  options->prefill = prefill;
  options->priority = -5;
  memcpy(options->trace_id, "sixteen letters.", KVSAFE_TRACE_ID_SIZE);
  request(node, options, PROMPT_TOKENS);
  kvsafe_load* load = NEW(kvsafe_load);
  OK(kvsafe_node_get_load, node, prefill, load);
  printf("ready=%d context=%d page=%d free=%d\n", (int)load->ready, (int)load->context_tokens,
         (int)load->page_tokens, (int)load->pages_free);
  request(node, options, 9);           /* This node's cache has all but the last token. */
  request(node, options, 16);          /* Both caches have its start. */
  request(node, options, CONTEXT - 1); /* It is too long for the prefill node. */

  uint32_t unreached = 0;
  OK(kvsafe_node_purge, node, "alice", 5, &unreached);
  printf("unreached=%u\n", unreached);
}

static void probe(kvsafe_node node, uint32_t prefill) {
  kvsafe_preflight_options* options = NEW(kvsafe_preflight_options);
  options->prefill = prefill;
  options->flags = KVSAFE_PREFLIGHT_LINK;
  kvsafe_preflight preflight;
  OK(kvsafe_preflight_start, node, options, queue, 0, &preflight);
  const Heard heard = await_end();
  print_end(&heard.end);
}

static void be_decode(const kvsafe_network_config* network, const char* address,
                      void (*work)(kvsafe_node node, uint32_t prefill)) {
  Kernels kernels = {0};
  kvsafe_node node;
  uint32_t prefill = 0;
  kvsafe_node_config* config = new_node_config(network, &kernels);
  if (work == probe) config->context_tokens = CONTEXT - PAGE_TOKENS; /* As a preflight demands. */
  OK(kvsafe_node_create, config, &node);
  OK(kvsafe_node_add_prefill, node, address, &prefill);
  work(node, prefill);
  await_end_of_input();
  OK(kvsafe_node_release, node);
}

int main(int argc, char** argv) {
  CHECK(argc >= 4 && setvbuf(stdout, NULL, _IOLBF, BUFSIZ) == 0);
  begin();
  kvsafe_network_config* network = new_network(argv[3], argc == 4);
  network->trusted_fabric = strcmp(argv[2], "tcp-plain") == 0;
  if (!network->trusted_fabric) network->transport = argv[2];

  if (argc == 4 && strcmp(argv[1], "source") == 0) {
    be_source(network);
  } else if (argc == 4 && strcmp(argv[1], "prefill") == 0) {
    be_prefill(network);
  } else if (argc == 6 && strcmp(argv[1], "destination") == 0) {
    be_destination(network, argv[4], argv[5]);
  } else if (argc == 5 && strcmp(argv[1], "decode") == 0) {
    be_decode(network, argv[4], generate);
  } else {
    CHECK(argc == 5 && strcmp(argv[1], "prober") == 0);
    be_decode(network, argv[4], probe);
  }
  return 0;
}
