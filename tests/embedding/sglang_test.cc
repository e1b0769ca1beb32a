// The ABI in the order of SGLang's hooks, as docs/embedding.md maps them. Its router calls both
// sides at once, so each runs on a thread of its own.

#include <future>

#include "tests/embedding/handoff.h"

namespace kvsafe::embedding {
namespace {

constexpr uint64_t kChunkTokens = 8;
constexpr uint64_t kCachedTokens = 4;  // Decode's own radix cache has these.

class Sglang : public Deployments {
 protected:
  enum class Abort { kNever, kBeforeInit, kInMidTransfer };

  void SetUp() override {
    Deployments::SetUp();
    if (IsSkipped()) return;
    deploy(from, {.order = "LBNH", .page_count = 32});  // KVManager.__init__
    deploy(to, {.order = "LBNH", .page_count = 32});
    to[0].release(to[0].prefill(count_up(kCachedTokens), {1}));
  }

  std::pair<host::Heard, host::Heard> route(Abort on_prefill, Abort on_decode) {
    cli::call(kvsafe_ticket_create, 600'000, room.data(), room.size(), &room_size);
    auto sent = std::async(std::launch::async, [&] { return run_sender(on_prefill); });
    host::Heard received = run_receiver(on_decode);
    return {sent.get(), std::move(received)};
  }

  host::Heard run_sender(Abort abort) {
    Guest& guest = from[0];
    if (abort == Abort::kBeforeInit) return refuse(guest, nullptr);
    Request& request = guest.claim(prompt);  // KVSender.__init__
    const uint64_t offering = guest.next_operation();
    const auto offer =  // KVSender.init
        Transfer::create(kvsafe_transfer_offer, guest.endpoint(), room.data(), room_size,
                         request.lease.get(), nullptr, nullptr, guest.queue(), offering);
    for (uint64_t first = 0; first < prompt.size(); first += kChunkTokens) {
      const kvsafe_region chunk{sizeof chunk, first, std::min(kChunkTokens, prompt.size() - first)};
      const auto page = static_cast<uint32_t>(1 + first / 4);
      Guest::add(request, {page, page + 1});         // alloc_extend
      guest.compute(request, chunk.position_count);  // run_batch
      cli::call(kvsafe_transfer_add_seal, offer.get(), guest.seal(request, &chunk).get());  // send
      if (abort == Abort::kInMidTransfer) cli::call(kvsafe_transfer_cancel, offer.get());
    }
    host::Heard heard = guest.await(offering);  // poll
    Guest::await_pin_count(request);
    guest.release(request);  // free
    return heard;
  }

  host::Heard run_receiver(Abort abort) {
    Guest& guest = to[0];
    const std::string address = from[0].address();
    if (abort == Abort::kBeforeInit) return refuse(guest, address.c_str());
    Request& request = guest.claim(prompt);          // KVReceiver.__init__
    Guest::share(request, {1});                      // match_prefix
    guest.allocate(request, KVSAFE_PAGES_INCOMING);  // alloc_extend
    const kvsafe_region rest{sizeof rest, kCachedTokens};
    Pin pin = Pin::create(kvsafe_pin_receive, request.lease.get(), &rest, nullptr);
    const kvsafe_transfer_options options{.struct_size = sizeof options, .into = pin.get()};
    const uint64_t pulling = guest.next_operation();
    const auto pull =  // send_metadata
        Transfer::create(kvsafe_transfer_pull, guest.endpoint(), address.c_str(), room.data(),
                         room_size, request.lease.get(), &rest, &options, guest.queue(), pulling);
    host::Heard heard = guest.await(pulling);  // poll
    EXPECT_FALSE(guest.is_readable(request, kCachedTokens + 1));
    if (kvsafe_pin_get_verdict(pin.get(), nullptr) == KVSAFE_OK) {  // poll_and_all_reduce
      cli::call(kvsafe_pin_commit, pin.get());
      request.computed = prompt.size();
      request.tokens.push_back(1);
      guest.allocate(request);  // alloc_decode
      guest.compute(request, 1);
      EXPECT_TRUE(guest.is_exact(request, prompt.size() + 1));
    }
    pin = {};
    Guest::await_pin_count(request);  // is_abort_release_safe
    guest.release(request);           // free
    return heard;
  }

  host::Heard refuse(const Guest& guest, const char* address) {
    cli::call(kvsafe_transfer_refuse, guest.endpoint(), address, room.data(), room_size,
              KVSAFE_E_CONTEXT_EXCEEDED, "too long here");
    return {};
  }

  const Tokens prompt = count_up(20);
  std::array<char, KVSAFE_TICKET_SIZE> room{};
  size_t room_size = 0;
};

TEST_P(Sglang, BothSidesFinishOrBothLearnWhyNot) {
  using enum Abort;
  const auto [sent, received] = route(kNever, kNever);
  EXPECT_TRUE(ended_as(sent, KVSAFE_STATE_FINISHED, KVSAFE_OK));
  EXPECT_EQ(received.end().kv_bytes_verified, (prompt.size() - kCachedTokens) * 2 * 4 * 8);

  for (const host::Heard& other :
       {route(kBeforeInit, kNever).second, route(kNever, kBeforeInit).first}) {
    EXPECT_TRUE(ended_as(other, KVSAFE_STATE_FAILED, KVSAFE_E_CONTEXT_EXCEEDED, {"too long here"}));
  }
  const auto [aborted, told] = route(kInMidTransfer, kNever);
  EXPECT_TRUE(ended_as(aborted, KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED));
  EXPECT_TRUE(ended_as(told, KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED));
}

INSTANTIATE_TEST_SUITE_P(, Sglang, testing::ValuesIn(transports_for_guests()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace kvsafe::embedding
