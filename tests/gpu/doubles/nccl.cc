// A double of libnccl.so.2, over a Unix socket. Like NCCL, it pairs operations by their order, puts
// one on its stream only some time after the call, and holds that stream until it is done or
// aborted. It never notices that its peer has died. Two processes with the same NCCL_HOSTID are on
// one GPU, which NCCL refuses.

#include <nccl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <random>

#include "tests/gpu/doubles/controls.h"

namespace {

struct Wire {
  ~Wire() { close(socket); }

  int socket = -1;
  std::atomic<bool> is_aborted = false;
};

struct Posted {
  CUstream stream;
  std::function<bool()> work;
};

// An id is a socket's name, and then its maker's NCCL_HOSTID.
constexpr size_t kNameBytes = 64;

const char* host_id() {
  const char* const id = std::getenv("NCCL_HOSTID");  // NOLINT(concurrency-mt-unsafe)
  return id ? id : "";
}

int new_socket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct ncclComm {
  bool try_to_connect() {
    if (listener >= 0) {
      wire->socket = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
      return wire->socket >= 0;
    }
    if (wire->socket < 0) wire->socket = new_socket();
    return connect(wire->socket, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
  }

  // `move` is send() or recv().
  template <typename Byte, typename Move>
  ncclResult_t post(Byte* bytes, size_t size, CUstream stream, Move move) {
    if (!is_connected || posted) return ncclInvalidUsage;
    posted = {stream, [=, held = wire, done = size_t{0}]() mutable {
                while (done < size && !held->is_aborted) {
                  const ssize_t moved = move(held->socket, bytes + done, size - done, MSG_NOSIGNAL);
                  if (moved <= 0) return false;
                  done += moved;
                }
                return true;
              }};
    return ncclInProgress;
  }

  sockaddr_un address{AF_UNIX};
  int listener = -1;
  std::shared_ptr<Wire> wire = std::make_shared<Wire>();
  bool is_connected = false;
  std::optional<Posted> posted;
  int poll_count = 0;
  bool shares_gpu = false;
};

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t /*result*/) { return "invalid usage"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::snprintf(id->internal + kNameBytes, kNameBytes, "%s", host_id());
  std::snprintf(id->internal, kNameBytes, "nccl-double-%d-%u", getpid(), std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int rank_count, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  if (rank_count != 2 || config->blocking != 0 || !context) return ncclInvalidUsage;
  ncclComm& comm = *(*made = new ncclComm);
  std::memcpy(comm.address.sun_path + 1, id.internal, kNameBytes);
  comm.shares_gpu =
      rank != 0 && *host_id() && std::strcmp(host_id(), id.internal + kNameBytes) == 0;
  if (rank != 0) return ncclInProgress;
  comm.listener = new_socket();
  const bool listens =
      bind(comm.listener, reinterpret_cast<sockaddr*>(&comm.address), sizeof comm.address) == 0 &&
      listen(comm.listener, 1) == 0;
  return listens ? ncclInProgress : ncclSystemError;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  comm->is_connected = comm->is_connected || comm->try_to_connect();
  if (comm->posted && ++comm->poll_count % 3 == 0) {
    kvsafe_double_enqueue(comm->posted->stream, std::move(comm->posted->work));
    comm->posted.reset();
  }
  *state = comm->is_connected && !comm->posted ? ncclSuccess : ncclInProgress;
  if (comm->shares_gpu) *state = ncclInvalidUsage;
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* bytes, size_t size, ncclDataType_t /*type*/, int /*peer*/,
                      ncclComm_t comm, cudaStream_t stream) {
  return comm->post(static_cast<const char*>(bytes), size, stream, send);
}

ncclResult_t ncclRecv(void* bytes, size_t size, ncclDataType_t /*type*/, int /*peer*/,
                      ncclComm_t comm, cudaStream_t stream) {
  return comm->post(static_cast<char*>(bytes), size, stream, recv);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->wire->is_aborted = true;
  close(comm->listener);
  delete comm;
  return ncclSuccess;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
