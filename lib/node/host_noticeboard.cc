#include "node/host_noticeboard.h"

namespace kvsafe {

void HostNoticeboard::post(const Notice& notice) {
  const Event::Record record{
      {notice.request, notice.trace}, ++last_sequence_, notice.page_hash, notice.parent_hash};
  std::ignore = queue_->push({.user_data = user_data_,
                              .kind = static_cast<uint32_t>(notice.kind),
                              .state = State{},
                              .reason = notice.reason,
                              .text = notice.message,
                              .record = std::make_shared<Event::Record>(record)});
}

}  // namespace kvsafe
