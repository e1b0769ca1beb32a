// The NCCL module. It names libnccl.so.2, so the loader gives it the host's copy if there is one.

#include <nccl.h>

#include <bit>
#include <cstring>

#include "gpu/nccl_module.h"

namespace kvsafe::nccl {
namespace {

Outcome<> outcome_of(ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return {};
  using enum cuda::Fault::Kind;
  return tl::unexpected(
      cuda::Fault{result == ncclInvalidUsage ? kMisuse : kOther, ncclGetErrorString(result)});
}

class Pair final : public Communicator {
 public:
  explicit Pair(Role role) : role_(role) {}
  ~Pair() override {
    if (handle_) ncclCommAbort(handle_);
  }

  Outcome<> join(const UniqueId& id) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return outcome_of(ncclCommInitRankConfig(&handle_, 2, std::bit_cast<ncclUniqueId>(id),
                                             static_cast<int>(role_), &config));
  }

  Outcome<bool> is_settled() override {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = ncclCommGetAsyncError(handle_, &state);
    return outcome_of(asked == ncclSuccess ? state : asked).map([&] {
      return state == ncclSuccess;
    });
  }

  Outcome<> post(std::span<std::byte> bytes, cuda::Stream stream) override {
    const int peer = 1 - static_cast<int>(role_);
    auto* const queue = static_cast<cudaStream_t>(stream);
    return outcome_of(role_ == Role::kSender
                          ? ncclSend(bytes.data(), bytes.size(), ncclUint8, peer, handle_, queue)
                          : ncclRecv(bytes.data(), bytes.size(), ncclUint8, peer, handle_, queue));
  }

 private:
  const Role role_;
  ncclComm_t handle_ = nullptr;
};

class RealLibrary final : public Library {
 public:
  int version() override {
    int number = 0;
    ncclGetVersion(&number);
    return number;
  }

  Outcome<UniqueId> make_id() override {
    ncclUniqueId id{};
    return outcome_of(ncclGetUniqueId(&id)).map([&] { return std::bit_cast<UniqueId>(id); });
  }

  Outcome<std::unique_ptr<Communicator>> join(const UniqueId& id, Role role) override {
    auto pair = std::make_unique<Pair>(role);
    return pair->join(id).map([&] { return std::unique_ptr<Communicator>(std::move(pair)); });
  }
};

}  // namespace
}  // namespace kvsafe::nccl

extern "C" __attribute__((visibility("default"))) void* kvsafe_module(const char* version) {
  static kvsafe::nccl::RealLibrary library;
  if (std::strcmp(version, kvsafe::nccl::kModuleVersion) != 0) return nullptr;
  return static_cast<kvsafe::nccl::Library*>(&library);
}
