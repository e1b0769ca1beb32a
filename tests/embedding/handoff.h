#pragma once

#include <deque>

#include "tests/embedding/guest.h"
#include "tests/transports/rig.h"

namespace kvsafe::embedding {

// One request's way from all the ranks and stages of one deployment to those of another.
class Handoff {
 public:
  struct Member {
    Guest* guest;
    Request* request;
    std::vector<Pin> pins;  // On a destination, by group.
  };

  // One transfer.
  struct Part {
    Member* source;
    Member* destination;
    kvsafe_region region;
    std::array<char, KVSAFE_TICKET_SIZE> ticket{};
    size_t ticket_size = 0;
    Transfer offer;
    Transfer pull;
    uint64_t offering = 0;
    uint64_t pulling = 0;
  };

  // Claims the prompt and its pages everywhere, and lists the parts.
  Handoff(std::deque<Guest>& from, std::deque<Guest>& to, const Tokens& tokens);

  void compute();
  // Reserves the destinations' slots, from `first_position` on in the groups that have windows.
  void receive(uint64_t first_position = 0);
  static void offer(Part& part);
  static void pull(Part& part);
  // Seals all that the source holds of those planes, whichever shards the part takes.
  static void send(Part& part, uint32_t first_plane, uint32_t plane_count);
  static void send(Part& part) { send(part, part.region.first_plane, part.region.plane_count); }
  void await_pulls();
  // The first error of any rank's, which an all-reduce would give to all.
  kvsafe_code verdict();
  void commit();
  // All of the above, and whether it left every destination exact.
  testing::AssertionResult run();
  testing::AssertionResult has_arrived() const;
  bool is_any_readable() const;

  std::deque<Member> sources;
  std::deque<Member> destinations;
  std::vector<Part> parts;
  std::string complaint;  // With the verdict.

 private:
  void add_parts(uint32_t group, Member& source, Member& destination);
};

// Two deployments, joined by each transport in turn.
class Deployments : public conformance::RigForEach {
 protected:
  void TearDown() override;
  // `stage_ends` are where each pipeline stage's planes end.
  void deploy(std::deque<Guest>& side, Shape shape, uint32_t ranks = 1,
              const std::vector<uint32_t>& stage_ends = {UINT32_MAX});

  std::deque<Guest> from;
  std::deque<Guest> to;
};

// A guest adopts its memory, so the suite's variants that differ only in that are left out.
std::vector<conformance::Transport> transports_for_guests();

}  // namespace kvsafe::embedding
