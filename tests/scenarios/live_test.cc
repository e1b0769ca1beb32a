// The faults that need real threads and sockets, through the shared library.

#include <arpa/inet.h>
#include <sys/socket.h>

#include <cstring>
#include <random>
#include <thread>

#include "base/unique_fd.h"
#include "tests/support/host.h"

namespace kvsafe::host {
namespace {

class Live : public Host {
 protected:
  Live() { connect(decode, prefill); }

  Heard run_locally(const std::vector<uint32_t>& prompt) {
    return generate(decode, prompt, {.prefill = KVSAFE_PREFILL_LOCAL});
  }

  UniqueFd connect_stranger() {
    const std::string address = info_of(prefill).address;
    const sockaddr_in target{
        .sin_family = AF_INET,
        .sin_port = htons(static_cast<uint16_t>(std::stoi(address.substr(address.find(':') + 1)))),
        .sin_addr = {htonl(INADDR_LOOPBACK)}};
    UniqueFd stranger(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    EXPECT_EQ(::connect(stranger.get(), reinterpret_cast<const sockaddr*>(&target), sizeof target),
              0);
    return stranger;
  }

  kvsafe_node prefill = start_prefill();
  kvsafe_node decode = start_decode();
};

TEST_F(Live, CancelFromTwoThreadsAtAnyMomentEndsARequestOnce) {
  std::mt19937 random(5);
  const std::vector<uint32_t> prompt = toy::prompt(70);
  const Heard alone = run_locally(prompt);
  for (uint64_t round = 0; round < 200; ++round) {
    const kvsafe_request request = submit(decode, prompt, round);
    const auto cancel_twice = [request, delay = std::chrono::microseconds(random() % 1500)] {
      std::this_thread::sleep_for(delay);
      EXPECT_EQ(kvsafe_request_cancel(request, nullptr), KVSAFE_OK);
      EXPECT_EQ(kvsafe_request_cancel(request, nullptr), KVSAFE_OK);
    };
    std::thread other(cancel_twice);
    cancel_twice();
    other.join();
    const Heard heard = await(round);
    const bool finished = heard.end().state == KVSAFE_STATE_FINISHED;
    EXPECT_TRUE(finished || ended_as(heard, KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED));
    const size_t count = finished ? alone.logprobs.size() : heard.logprobs.size();
    EXPECT_EQ(heard.logprobs, std::vector(alone.logprobs.data(), alone.logprobs.data() + count));
    ok(kvsafe_request_release(request, &error));
  }
}

TEST_F(Live, ClientThatLeavesStopsThePrefillNodeWithinAStep) {
  prefill_runner.set_paused(true);
  const kvsafe_request request = submit(decode, toy::prompt(200), 1);
  wait_until([&] { return prefill_runner.steps_started == 1; });
  ok(kvsafe_request_release(request, &error));
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED));
  wait_until([&] { return stats_of(prefill).requests_cancelled_total == 1; });
  EXPECT_EQ(stats_of(prefill).pages_quarantined, 50 * toy::kGroupCount);
  prefill_runner.set_paused(false);
  wait_until([&] { return stats_of(prefill).pages_in_use == 0; });
  EXPECT_EQ(prefill_runner.steps_started, 1);
}

TEST_F(Live, StrangersAndWrongKeysChangeNothingAndDelayNobody) {
  wait_until([&] { return stats_of(prefill).peers_connected == 1; });
  const kvsafe_stats before = stats_of(prefill);

  // The silent ones are still connected at the end: the node's timeout is the test's own patience.
  std::vector<UniqueFd> strangers;
  for (int index = 0; index < 100; ++index) {
    strangers.push_back(connect_stranger());
    const std::string junk = index % 4 == 0 ? "GET / HTTP/1.1\r\n\r\n" : "\x16\x03\x01\x20";
    if (index % 2 == 0) send(strangers.back().get(), junk.data(), junk.size(), MSG_NOSIGNAL);
  }

  const std::string other_key = folder.path("other");
  ok(kvsafe_key_generate(other_key.c_str(), &error));
  dialling.key_file = other_key.c_str();
  ToyRunner runner;
  const kvsafe_node outsider = start(config_for(KVSAFE_ROLE_DECODE, runner));
  connect(outsider, prefill);
  EXPECT_TRUE(ended_as(generate(outsider, toy::prompt(9)), KVSAFE_STATE_REJECTED,
                       KVSAFE_E_AUTHENTICATION, {"key"}));
  ok(kvsafe_node_release(outsider, &error));

  const kvsafe_stats after = stats_of(prefill);
  EXPECT_EQ(std::memcmp(&before, &after, sizeof before), 0);
  EXPECT_EQ(generate(decode, toy::prompt(40)).logprobs, run_locally(toy::prompt(40)).logprobs);
}

}  // namespace
}  // namespace kvsafe::host
