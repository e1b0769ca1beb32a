#include "tests/replay/child.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <stdexcept>

#include "tests/replay/incident.h"
#include "tests/replay/socket.h"

namespace kvsafe::replay {
namespace {

std::atomic<pid_t> running_child = 0;

void kill_child() {
  if (const pid_t pid = running_child.exchange(0); pid != 0) {
    ::kill(pid, SIGKILL);
    ::waitpid(pid, nullptr, 0);
  }
}

// An orphan would die too, but stay a zombie in a container whose first process reaps none.
void kill_child_on_signals() {
  struct sigaction action{};
  action.sa_flags = SA_RESETHAND;
  action.sa_handler = [](int number) {
    kill_child();
    ::raise(number);
  };
  for (const int number : {SIGHUP, SIGINT, SIGPIPE, SIGTERM}) ::sigaction(number, &action, nullptr);
}

// A call is its entry and its function. An answer is a code, and the result or else a message.
template <typename Head>
struct Message {
  Head head;
  Bytes body;
};

bool receive_all(int socket, std::span<std::byte> buffer) {
  while (!buffer.empty()) {
    const size_t size = receive_some(socket, buffer);
    if (size == 0) return false;
    buffer = buffer.subspan(size);
  }
  return true;
}

template <typename Head>
bool send_message(int socket, Head head, std::span<const std::byte> body) {
  const size_t size = body.size();
  return send_all(socket, std::as_bytes(std::span(&head, 1))) &&
         send_all(socket, std::as_bytes(std::span(&size, 1))) && send_all(socket, body);
}

template <typename Head>
std::optional<Message<Head>> receive_message(int socket) {
  Message<Head> message{};
  size_t size = 0;
  if (!receive_all(socket, std::as_writable_bytes(std::span(&message.head, 1))) ||
      !receive_all(socket, std::as_writable_bytes(std::span(&size, 1)))) {
    return std::nullopt;
  }
  message.body.resize(size);
  if (!receive_all(socket, message.body)) return std::nullopt;
  return message;
}

}  // namespace

Child::Child(const std::string& key_file) {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "socketpair");
  socket_ = UniqueFd(ends[0]);
  UniqueFd theirs(ends[1]);
  const timeval patience{.tv_sec = kPatience.count()};
  checked(::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience),
          "setsockopt");
  pid_ = checked(::fork(), "fork");
  if (pid_ != 0) {
    running_child = pid_;
    kill_child_on_signals();
    return;
  }

  // If the parent has died already, the first read ends this process instead.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  socket_ = std::move(theirs);
  serve(key_file);
  std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe): its other threads have ended.
}

Child::~Child() { kill_child(); }

bool Child::finish() {
  socket_ = {};
  int status = 0;
  checked(::waitpid(pid_, &status, 0), "waitpid");
  running_child = 0;
  return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SUCCESS;
}

Bytes Child::exchange(Entry entry, const Bytes& function) {
  std::optional<Message<kvsafe_code>> answer;
  if (send_message(socket_.get(), entry, function)) {
    answer = receive_message<kvsafe_code>(socket_.get());
  }
  if (!answer) {
    socket_ = {};
    throw std::runtime_error("the prefill process has died, or does not answer");
  }
  if (answer->head == KVSAFE_OK) return std::move(answer->body);
  throw cli::Failure(answer->head,
                     {reinterpret_cast<const char*>(answer->body.data()), answer->body.size()});
}

void Child::serve(const std::string& key_file) {
  PrefillSide side{key_file};
  while (const auto call = receive_message<Entry>(socket_.get())) {
    try {
      send_message<kvsafe_code>(socket_.get(), KVSAFE_OK, call->head(side, call->body));
    } catch (const std::exception& error) {
      const auto* failure = dynamic_cast<const cli::Failure*>(&error);
      send_message<kvsafe_code>(socket_.get(), failure ? failure->code() : KVSAFE_E_IO,
                                std::as_bytes(std::span(std::string_view(error.what()))));
    }
  }
}

}  // namespace kvsafe::replay
