#pragma once

#include <vector>

#include "tests/sim/run.h"

namespace kvsafe::sim {

// Spoils the frames that one process sends, as a bug in a peer that holds the key would.
class FaultySender {
 public:
  FaultySender(Run& run, std::string address) : run_(run), address_(std::move(address)) {}

  // False if the frame is lost.
  bool operator()(Frame& frame);

 private:
  bool spoil_chunk(Frame& frame);
  void claim_success(Frame& frame);
  void garble(Frame& frame);

  Run& run_;
  std::string address_;
  Frame last_chunk_;
};

}  // namespace kvsafe::sim
