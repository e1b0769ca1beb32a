#include "abi/handles.h"

namespace kvsafe::abi {

void SealEntry::set(std::shared_ptr<const Seal> seal) {
  const std::lock_guard lock(mutex_);
  seal_ = std::move(seal);
}

Result<std::shared_ptr<const Seal>> SealEntry::get() const {
  const std::lock_guard lock(mutex_);
  if (seal_) return seal_;
  return fail(Code::kInvalidState, "the seal has not finished; wait for its end event");
}

Error bad_handle(const char* kind, uint64_t id) {
  if (id == 0) return make_error(Code::kInvalidHandle, "the {} handle is null", kind);
  return make_error(Code::kInvalidHandle, "the {} handle {:#x} is unknown, or has been released",
                    kind, id);
}

}  // namespace kvsafe::abi
