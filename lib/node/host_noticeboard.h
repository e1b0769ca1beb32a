#pragma once

#include <memory>

#include "node/event_queue.h"
#include "request/notice.h"

namespace kvsafe {

// Turns a node's notices into events, and numbers them, so that the host can tell if some are lost.
class HostNoticeboard final : public Noticeboard {
 public:
  HostNoticeboard(std::shared_ptr<EventQueue> queue, uint64_t user_data)
      : queue_(std::move(queue)), user_data_(user_data) {}

  void post(const Notice& notice) override;

 private:
  std::shared_ptr<EventQueue> queue_;
  uint64_t user_data_;
  uint64_t last_sequence_ = 0;
};

}  // namespace kvsafe
