#pragma once

#include <functional>
#include <map>
#include <string>

#include "net/network.h"
#include "tests/support/sim_loop.h"

namespace kvsafe {

class SimNetwork;

// What the simulated processes are plugged into.
struct SimSwitch {
  std::map<std::string, SimNetwork*> hosts;
  uint64_t last_connection = 0;
};

// Delivers frames in order, a millisecond late. Both ends know a connection by the same id.
class SimNetwork final : public Network {
 public:
  static constexpr std::chrono::milliseconds kLatency{1};

  SimNetwork(SimSwitch& fabric, SimLoop& loop, std::string address);
  // Its peers see their connections close, as when a process is killed.
  ~SimNetwork() override;

  void start(Observer& observer) override { observer_ = &observer; }
  PeerId connect(const std::string& address) override;
  void send(PeerId peer, Frame frame) override;
  void close(PeerId peer) override;

  PeerId newest_connection() const { return remotes_.rbegin()->first; }

  // May change each frame that this process sends, or return false to lose it.
  std::function<bool(Frame&)> tamper;

 private:
  void receive(PeerId peer, Function<void()> event);

  SimSwitch& fabric_;
  SimLoop& loop_;
  std::string address_;
  Observer* observer_ = nullptr;
  std::map<PeerId, SimNetwork*> remotes_;  // Null once the other end has closed.
};

}  // namespace kvsafe
