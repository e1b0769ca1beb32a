/* What 1.0 made, and a host may have stored or sent on. Every later release must make the same, and
 * accept it. */

#include <time.h>

#include "host.h"

static int difference_count;

static void expect(const char* made, const char* recorded) {
  if (strcmp(made, recorded) == 0) return;
  fprintf(stderr, "1.0 made %s\n but now %s\n", recorded, made);
  ++difference_count;
}

static void check_tickets(void) {
  uint8_t ticket[KVSAFE_TICKET_SIZE], made[KVSAFE_TICKET_SIZE];
  const size_t ticket_size = read_hex(
      "6b7673746b74303180cb4d63e463060000088461e4630600a0a1a2a3a4a5a6a7a8a9aaabacadaeaf", ticket);
  size_t size = 0;
  OK(kvsafe_ticket_derive, ticket, ticket_size, 0x100000002, made, sizeof made, &size);
  expect(hex_of(made, size),
         "6b7673746b74303180cb4d63e463060000088461e4630600bb1510e21212481cdd8d856479d49cad");

  /* A new one has the same form: its name, and then its expiry and its issue. */
  int64_t times_us[2];
  OK(kvsafe_ticket_create, 1234, made, sizeof made, &size);
  memcpy(times_us, made + 8, sizeof times_us);
  CHECK(size == ticket_size && memcmp(made, ticket, 8) == 0);
  CHECK(times_us[0] - times_us[1] == 1234000);
  CHECK(labs(times_us[1] / 1000000 - time(NULL)) < 600);
}

static void check_manifests(void) {
  const char* recorded =
      "6b76736d616e3031ef83d2f6c25e12d6d6a1114020579be000000000000000000200000000000000"
      "00000000000000000a00000000000000000000000000000002000000000000000c00000000000000"
      "ad9e287c4ea41295c3492c3fb80215d4dbc482773bf59107eec76e307418a07624d8565b634543b0"
      "d9b6e0b49676d362a8ab9f244d5634228610e740ab1f9ee95fca6cdbad2860be509a804e7c333c2d"
      "d331b7c13d4393441fc356b0c50a9940";
  uint8_t manifest[500];
  size_t size = 0;
  const Claim from = claim_prompt(new_pool_config(new_planes()));
  compute_prompt(&from);
  const kvsafe_seal seal = seal_positions(&from, 0, PROMPT_TOKENS);
  OK(kvsafe_seal_get_manifest, seal, manifest, sizeof manifest, &size);
  expect(hex_of(manifest, size), recorded);
  OK(kvsafe_seal_release, seal);
  release_claim(&from);

  const Claim to = claim_prompt(new_pool_config(new_planes()));
  kvsafe_pin pin;
  OK(kvsafe_pin_receive, to.lease, NULL, NULL, &pin);
  put_kv(&to);
  OK(kvsafe_pin_verify, pin, manifest, read_hex(recorded, manifest), queue, 0);
  CHECK(await_end().end.state == KVSAFE_STATE_FINISHED);
  OK(kvsafe_pin_commit, pin);
  release_claim(&to);
}

/* A manifest's format is a hash of how the layout is spelt, so this one has a plane of each type,
 * an opaque one, a window and a state. Its blocks are long enough for the hash's vector code. */
static void check_a_mixed_layout(void) {
  enum { COUNT = 6, TOKENS = 8 };
  kvsafe_plane* planes = NEW_ARRAY(kvsafe_plane, COUNT);
  static uint8_t memory[COUNT][4 * 4096];
  for (uint32_t index = 0; index < COUNT; ++index) {
    planes[index].base = memory[index];
    planes[index].dtype = KVSAFE_DTYPE_F32 + index;
    planes[index].head_size = index == 0 ? 128 : 64;
    planes[index].group = index < 4 ? 0 : index - 3;
  }
  planes[3].flags = KVSAFE_PLANE_OPAQUE;
  kvsafe_group* groups = NEW_ARRAY(kvsafe_group, 3);
  groups[1].window_tokens = 6;
  groups[1].block_tokens = 2;
  groups[2].flags = KVSAFE_GROUP_STATE;
  kvsafe_layout* layout = new_layout(planes);
  layout->plane_count = COUNT;
  layout->page_count = 4;
  layout->page_tokens = TOKENS;
  layout->groups = groups;
  layout->group_count = 3;
  layout->group_stride = sizeof *groups;
  kvsafe_pool_config* config = new_pool_config(planes);
  config->layout = layout;
  config->host_picks_pages = 1;

  Claim claim;
  kvsafe_pin pin;
  kvsafe_seal seal;
  const uint32_t page = 0;
  kvsafe_region* region = NEW(kvsafe_region);
  region->plane_count = 4;
  OK(kvsafe_pool_create, config, &claim.pool);
  OK(kvsafe_lease_claim, claim.pool, (kvsafe_scope){0}, prompt, TOKENS, &claim.lease);
  OK(kvsafe_lease_add_pages, claim.lease, 0, &page, 1, 0, NULL);
  OK(kvsafe_pin_write, claim.lease, region, NULL, &pin);
  const size_t bytes = sizeof memory;
  for (size_t at = 0; at < bytes; ++at) ((uint8_t*)memory)[at] = (uint8_t)(at % 251);
  OK(kvsafe_pin_commit, pin);
  OK(kvsafe_seal_create, claim.lease, region, NULL, queue, 0, &seal);
  await_end();
  uint8_t manifest[500];
  size_t size = 0;
  OK(kvsafe_seal_get_manifest, seal, manifest, sizeof manifest, &size);
  expect(hex_of(manifest, size),
         "6b76736d616e30312d9953371bd39664683f6684e9beab4400000000000000000400000000000000"
         "00000000000000000800000000000000000000000000000001000000000000000400000000000000"
         "daef67bf114cf553668cf0b7fb2dbc9c9e01680cefc0c478755a01035813eae7");
  OK(kvsafe_seal_release, seal);
  release_claim(&claim);
}

/* Both sides of a preflight make this prompt up, so they must make up the same. */
static void check_probes(void) {
  Claim claim;
  uint8_t manifest[500];
  size_t size = 0;
  OK(kvsafe_pool_create, new_pool_config(new_planes()), &claim.pool);
  OK(kvsafe_lease_claim_probe, claim.pool, 6, KVSAFE_PROBE_FILL, NULL, &claim.lease);
  const kvsafe_seal seal = seal_positions(&claim, 0, 6);
  OK(kvsafe_seal_get_manifest, seal, manifest, sizeof manifest, &size);
  expect(hex_of(manifest, size),
         "6b76736d616e3031ef83d2f6c25e12d6d6a1114020579be000000000000000000200000000000000"
         "00000000000000000600000000000000000000000000000002000000000000000800000000000000"
         "79129f937464f95f7358cef7aecdf8decef7c9e1f748a6a95bfdfb144085d61954287e72ff8b6167"
         "e6ee79adabb33fceff323aff5c9e0cb88b1bb8cd9c2832fe");
  OK(kvsafe_seal_release, seal);
  release_claim(&claim);
}

static void expect_page_hashes(kvsafe_scope scope, const char* recorded) {
  uint64_t hashes[2];
  size_t count = 0;
  OK(kvsafe_scope_hash_pages, scope, prompt, PROMPT_TOKENS, PAGE_TOKENS, hashes, 2, &count);
  expect(hex_of(hashes, count * sizeof *hashes), recorded);
  OK(kvsafe_scope_release, scope);
}

static void check_page_hashes(void) {
  kvsafe_scope own;
  OK(kvsafe_scope_create, "alice", 5, "lora", 4, "salt", 4, &own);
  expect_page_hashes(own, "6fc4c15ab9a268d4a972c177b51d64df");
  expect_page_hashes(new_scope(), "a223f72397805a7cb07f914f5c25615c");
}

/* Each is SOURCE>DESTINATION:FIRST_SHARD+SHARD_COUNT. */
static void expect_routes(uint32_t shards, uint32_t sources, uint32_t destinations,
                          const char* recorded) {
  kvsafe_route routes[8];
  size_t count = 0;
  OK(kvsafe_route_list, shards, sources, destinations, routes, 8, sizeof *routes, &count);
  char made[256], *end = made;
  for (const kvsafe_route* route = routes; route < routes + count; ++route) {
    end += sprintf(end, " %u>%u:%u+%u", route->source_rank, route->destination_rank,
                   route->first_shard, route->shard_count);
  }
  expect(made + 1, recorded);
}

static void check_routes(void) {
  expect_routes(8, 4, 2, "0>0:0+2 1>0:2+2 2>1:4+2 3>1:6+2");
  expect_routes(8, 2, 4, "0>0:0+2 0>1:2+2 1>2:4+2 1>3:6+2");
  expect_routes(6, 2, 3, "0>0:0+2 0>1:2+1 1>1:3+1 1>2:4+2");
  expect_routes(2, 8, 4, "0>0:0+1 2>1:0+1 4>2:1+1 6>3:1+1");
  expect_routes(2, 4, 8, "0>0:0+1 0>1:0+1 1>2:0+1 1>3:0+1 2>4:1+1 2>5:1+1 3>6:1+1 3>7:1+1");
  expect_routes(1, 3, 2, "0>0:0+1 1>1:0+1");
}

/* They are in the command's JSON, and in the labels of metrics. */
static void check_names(void) {
  static const struct {
    kvsafe_code first, last;
    const char* names;
  } runs[] = {
      {KVSAFE_OK, KVSAFE_LENGTH, "ok stop length"},
      {KVSAFE_E_INVALID_ARGUMENT, KVSAFE_E_INTERNAL,
       "invalid_argument invalid_handle invalid_state buffer_too_small unsupported out_of_memory "
       "io checkpoint internal"},
      {KVSAFE_E_INVALID_PROMPT, KVSAFE_E_QUOTA_EXCEEDED,
       "invalid_prompt context_exceeded pool_too_small pool_full overloaded shutting_down "
       "quota_exceeded"},
      {KVSAFE_E_CANCELLED, KVSAFE_E_GRAMMAR,
       "cancelled deadline ownership integrity runner ticket grammar"},
      {KVSAFE_E_PEER_UNAVAILABLE, KVSAFE_E_PROTOCOL,
       "peer_unavailable authentication mismatch protocol"},
  };
  char made[256], *end;
  for (size_t run = 0; run < sizeof runs / sizeof *runs; ++run) {
    end = made;
    for (kvsafe_code code = runs[run].first; code <= runs[run].last; ++code) {
      end += sprintf(end, " %s", kvsafe_code_name(code));
    }
    expect(made + 1, runs[run].names);
  }
  end = made;
  for (uint32_t state = KVSAFE_STATE_PENDING; state <= KVSAFE_STATE_CANCELLED; ++state) {
    end += sprintf(end, " %s", kvsafe_state_name(state));
  }
  expect(made + 1, "pending accepted rejected finished failed cancelled");
  end = made;
  for (uint32_t phase = KVSAFE_PHASE_ADMISSION; phase <= KVSAFE_PHASE_MASK; ++phase) {
    end += sprintf(end, " %s", kvsafe_phase_name(phase));
  }
  expect(made + 1, "admission queue restore handoff prefill decode preempted mask");
  expect(kvsafe_code_name(INT32_MAX), "unknown");
}

int main(void) {
  begin();
  check_tickets();
  check_manifests();
  check_a_mixed_layout();
  check_probes();
  check_page_hashes();
  check_routes();
  check_names();
  OK(kvsafe_queue_release, queue);
  return difference_count != 0;
}
