#pragma once

// An engine that keeps its own memory and picks its own pages, with the KV layer under it.

#include <algorithm>
#include <array>
#include <list>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "tests/support/host.h"
#include "tools/kvsafe/library.h"

namespace kvsafe::embedding {

using Pages = std::vector<uint32_t>;
using Tokens = std::vector<uint32_t>;
using Lease = cli::Owned<kvsafe_lease, kvsafe_lease_release>;
using Pin = cli::Owned<kvsafe_pin, kvsafe_pin_release>;
using Seal = cli::Owned<kvsafe_seal, kvsafe_seal_release>;
using Transfer = cli::Owned<kvsafe_transfer, kvsafe_transfer_release>;

inline constexpr std::byte kPoison{0xa5};

// One plane of the whole model.
struct Tensor {
  uint32_t group = 0;
  uint32_t head_count = 4;
  uint32_t head_bytes = 8;
  uint32_t dtype = KVSAFE_DTYPE_U8;
  bool is_opaque = false;  // Each head is then stored transposed.
};

struct Shape {
  std::vector<Tensor> tensors = {{}, {}};
  std::vector<kvsafe_group> groups = {{.shard_count = 4}};
  // The axes in memory, outermost first: L for the plane, B the page, H the head and N the slot.
  std::string order = "LBHN";
  uint32_t page_tokens = 4;
  uint32_t block_tokens = 0;
  uint32_t page_count = 16;
  uint32_t reserved_pages = 1;
  uint64_t context_tokens = 32;
  bool is_overlaid = false;

  uint32_t rank = 0;
  uint32_t ranks = 1;
  uint32_t first_plane = 0;  // Of its pipeline stage.
  uint32_t end_plane = UINT32_MAX;
};

struct Request {
  std::string tenant;
  Tokens tokens;  // A position's KV follows from the tenant, and the tokens up to it.
  Lease lease;
  std::vector<Pages> tables;
  uint64_t computed = 0;
};

// What a scheduler hands to the kernels.
struct Step {
  struct Row {
    Request* request;  // Null for padding.
    uint64_t token_count;
  };
  static constexpr size_t kRowStride = 64;

  std::vector<Row> rows;
  std::vector<Pages> pages;  // By group.
  std::vector<std::vector<int64_t>> slots;
  std::vector<kvsafe_code> verdicts;
  Pin pin;
};

// Its memory starts poisoned. Every failed call throws.
class Guest {
 public:
  explicit Guest(Shape given, const kvsafe_network_config* network = nullptr);
  Guest(const Guest&) = delete;
  ~Guest();

  const Shape& shape() const { return shape_; }
  kvsafe_pool pool() const { return pool_.get(); }
  kvsafe_endpoint endpoint() const { return endpoint_.get(); }
  kvsafe_queue queue() const { return queue_.get(); }
  std::string address() const;
  void go_offline() { endpoint_ = {}; }
  uint64_t page_tokens(uint32_t group) const;
  bool is_state(uint32_t group) const { return shape_.groups[group].flags == KVSAFE_GROUP_STATE; }
  // Those that it holds; `plane_count` is 0 if there are none.
  kvsafe_region planes_of(uint32_t group) const;

  Request& claim(const Tokens& tokens, const std::string& tenant = "alice");
  static void add(Request& request, const Pages& pages, uint32_t group = 0, uint32_t flags = 0);
  static void share(Request& request, const Pages& pages, uint32_t group = 0);
  // Adds unused pages to every group, from the last down, until they hold all of its tokens.
  void allocate(Request& request, uint32_t flags = 0);
  void release(Request& request) const;
  // Claims a prompt on those pages, and computes it.
  Request& prefill(const Tokens& tokens, const Pages& pages, const std::string& tenant = "alice");

  Step plan(std::vector<Step::Row> rows) const;
  void pin(Step& step) const;
  // The kernels of some planes, which go where the step's slot mapping says.
  void run(const Step& step, uint32_t first_plane = 0, uint32_t end_plane = UINT32_MAX);
  static void commit(Step& step);
  void compute(Request& request, uint64_t token_count);

  Seal seal(const Request& request, const kvsafe_region* region = nullptr);
  uint64_t next_operation() { return ++last_operation_; }
  host::Heard await(uint64_t operation) { return host::await_end(queue(), heard_, operation); }
  // A device lets go of a pin a little after its host does.
  static void await_pin_count(const Request& request, uint64_t count = 0);
  void await_quarantined(uint64_t count) const;
  kvsafe_stats stats() const;

  static void check(const Request& request, uint64_t position_count, uint32_t group = 0);
  bool is_readable(const Request& request, uint64_t position_count) const;
  // Whether each of its pages has what it should of so many positions.
  bool is_exact(const Request& request, uint64_t position_count) const;
  bool is_filled(uint32_t page, std::byte value, uint32_t group = 0) const;
  // The bytes of one head, counted within this rank, of one slot.
  std::vector<std::byte*> bytes_of(uint32_t plane, uint64_t slot, uint32_t head) const;

 private:
  bool holds(uint32_t plane) const;
  uint32_t first_head(uint32_t plane) const;
  uint64_t slot_count(uint32_t group) const { return is_state(group) ? 1 : page_tokens(group); }
  uint64_t slot_of(const Request& request, uint32_t group, uint64_t position) const;
  // Sets the strides of a group's planes, and their bases from `offset`. Returns their size.
  uint64_t arrange(uint32_t group, uint64_t offset, std::vector<uint64_t>& offsets);

  Shape shape_;
  std::vector<kvsafe_plane> planes_;
  std::shared_ptr<std::byte> memory_;
  cli::Owned<kvsafe_pool, kvsafe_pool_release> pool_;
  cli::Queue queue_ = cli::Queue::create(kvsafe_queue_create);
  cli::Owned<kvsafe_endpoint, kvsafe_endpoint_release> endpoint_;
  std::list<Request> requests_;
  uint32_t unused_end_ = shape_.page_count;
  uint64_t last_operation_ = 0;
  std::map<uint64_t, host::Heard> heard_;
};

inline Tokens count_up(size_t count, uint32_t first = 100) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

testing::AssertionResult is_refused(const std::function<void()>& call, kvsafe_code code,
                                    std::string_view words);
#define EXPECT_REFUSED(call, code, words) EXPECT_TRUE(is_refused([&] { call; }, code, words))

}  // namespace kvsafe::embedding
