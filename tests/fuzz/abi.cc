// Sequences of calls to both layers, a step each. The library's threads and sockets are real, so
// the same input need not take the same path twice.

#include "tests/fuzz/abi.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

#include "base/unique_fd.h"
#include "tests/fuzz/small_model.h"
#include "tests/model/tokenizer_file.h"

namespace kvsafe::fuzz {
namespace {

// Bound but not listening, with SO_REUSEADDR, which lets the library listen there.
struct Port {
  Port() {
    const int on = 1;
    sockaddr_in local{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&local);
    socklen_t size = sizeof local;
    require(bind(holder.get(), generic, size) == 0 &&
                setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                getsockname(holder.get(), generic, &size) == 0,
            "a loopback port can be bound");
    address = fmt::format("127.0.0.1:{}", ntohs(local.sin_port));
  }

  UniqueFd holder{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::string address;
};

struct Fixture {
  Fixture() {
    require(kvsafe_key_generate(key_file.c_str(), nullptr) == KVSAFE_OK, "a key can be made");
    write_checkpoint(dir.path(), small_model(CheckpointSpec::Family::kLlama));
    // Of the toy model's tokens, only the low ones.
    TokenizerFile tokenizer;
    for (int byte = 40; byte < 256; ++byte) tokenizer.missing_bytes += static_cast<char>(byte);
    dir.write("tokenizer.json", tokenizer.json());
  }

  TempDir dir;
  std::string key_file = dir.path("key");
  std::array<Port, 3> ports;
};

const Fixture& fixture() {
  static const Fixture made;
  return made;
}

ptrdiff_t descriptor_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

void perform_common(Caller& caller, Call call, Choices& choices) {
  switch (call) {
    case Call::kSpoil:
      return caller.spoil(1 + choices.below(6));
    case Call::kAwait:
      return caller.await(1 + choices.below(4));
    case Call::kPoll: {
      const auto queue = caller.pick<kvsafe_queue>(choices);
      if (int fd = -1; choices.flag()) {
        caller.call(kvsafe_queue_get_fd, queue, caller.pointer(&fd));
      } else {
        caller.poll(queue, choices.one_of({8, 1, 0}), 0);
      }
      return;
    }
    case Call::kQueueCreate:
      caller.create<kvsafe_queue>(kvsafe_queue_create);
      return;
    case Call::kQueueRelease:
      caller.release(kvsafe_queue_release, caller.pick<kvsafe_queue>(choices));
      return;
    case Call::kScopeCreate: {
      // Each differs from every other, so its id can stand for it.
      const std::string tenant = std::to_string(caller.next_user_data());
      const std::string salt(choices.one_of({0, 1024, 1025}), '\xff');
      caller.create<kvsafe_scope>(kvsafe_scope_create, caller.pointer(tenant.data()), tenant.size(),
                                  nullptr, 0, salt.data(), salt.size());
      return;
    }
    default:
      caller.release(kvsafe_scope_release, caller.pick<kvsafe_scope>(choices));
  }
}

}  // namespace

const std::string& model_path() { return fixture().dir.path(); }

const char* choose_address(Choices& choices) {
  const auto& ports = fixture().ports;
  const size_t index = choices.below(ports.size() + 1);
  return index < ports.size() ? ports[index].address.c_str() : "not an address";
}

kvsafe_network_config choose_network(Choices& choices, bool listens) {
  return {.struct_size = sizeof(kvsafe_network_config),
          .key_file = fixture().key_file.c_str(),
          .listen_address = listens ? choose_address(choices) : nullptr,
          .transport = choices.one_of({"auto", "tcp", "", "\xc3"}),
          .peer_timeout_ms = choices.one_of<uint32_t>({kPatience.count(), 100, 99}),
          .transfer_timeout_ms = choices.one_of<uint32_t>({kPatience.count(), 1})};
}

void check_log_line(void* /*context*/, uint32_t /*level*/, const char* line) {
  require_utf8(line);
  require(!std::string_view(line).starts_with("stopped"), "no call stops a node", line);
}

bool run(std::string_view input) {
  fixture();
  const ptrdiff_t descriptors = descriptor_count();
  Caller caller;
  const auto kv = make_kv_layer(caller);
  const auto serving = make_serving_layer(caller);
  caller.create<kvsafe_queue>(kvsafe_queue_create);

  for_each_step(input, [&](Choices& choices) {
    const auto call = choices.kind<Call>();
    if (call < Call::kPoolCreate) {
      perform_common(caller, call, choices);
    } else {
      (call < Call::kTokenizerOpen ? kv : serving)->perform(call, choices);
    }
    if (call != Call::kSpoil) caller.spoil(0);
  });

  caller.spoil(0);
  caller.release_all(kvsafe_request_release);
  caller.release_all(kvsafe_preflight_release);
  caller.release_all(kvsafe_transfer_release);
  caller.await_all();
  const bool all_went_well = caller.all_went_well();
  kv->finish();
  serving->finish();
  for (const kvsafe_queue queue : caller.live<kvsafe_queue>()) {
    require(!caller.poll(queue, 1, 0), "nothing follows an operation's end");
  }
  caller.release_all(kvsafe_scope_release);
  caller.release_all(kvsafe_queue_release);
  require(descriptor_count() == descriptors, "no descriptor leaks");
  return all_went_well;
}

Inputs seeds() {
  using enum Call;
  const std::string sealed =
      step(kPoolCreate) + step(kClaim) + step(kPinWrite) + step(kCommit) + step(kSealCreate);
  const std::string two_nodes = step(kNodeCreate, 1) + step(kNodeCreate) + step(kAddPrefill);
  return {
      sealed + step(kClaim) + step(kPinWrite, 0, 0, 0, 0, 0, 1) + step(kVerify) + step(kCommit) +
          step(kCheck) + step(kGrow, 0, 20) + step(kPinRead) + step(kLeaseRelease) + step(kPoll),
      sealed + step(kEndpointCreate) + step(kTicketCreate) + step(kOffer) + step(kAddSeal) +
          step(kPoolCreate) + step(kClaim) + step(kEndpointCreate, 0, 1) + step(kPull) +
          step(kAwait, 1) + step(kCheck) + step(kEndpointRead),
      step(kScopeCreate) + step(kTokenizerOpen) + step(kTokenize, 0, 0, ' ', '!') +
          step(kNodeCreate, 0, 0, 1) + step(kSubmit, 0, 0, 1) + step(kAwait) + step(kGetLogits) +
          step(kNodeRead),
      two_nodes + step(kSubmit) + step(kSubmit, 0, 0, 0, 9) + step(kAwait, 1) + step(kNodeRelease),
      two_nodes + step(kHoldSteps, 1) + step(kSubmit) + step(kCompleteStep, 1) +
          step(kCompleteStep, 1) + step(kAwait),
      two_nodes + step(kPreflightStart) + step(kAwait) + step(kPreflightRead),
      two_nodes + step(kPreflightStart, 0, 0, 0, 1) + step(kAwait) + step(kPreflightRead),
      step(kInspect, 0, 0, 0, 0, 0, 23),
      step(kNodeCreate, 0, 1) + step(kSubmit) + step(kAwait),
      step(kTokenizerOpen) + step(kNodeCreate, 0, 0, 1) + step(kBiasCreate) +
          step(kStopsCreate, 0, 0, 2, ' ', '!', '#', '$') +
          step(kSubmit, 0, 0, 0, 0, 0, 9, 0, 0, 1, 0, 0, 0, 1, 1, 5, 9, 1, 4, 1, 1, 1) +
          step(kBiasRelease) + step(kStopsRelease) + step(kAwait),
  };
}

Inputs dictionary() { return plain_steps<Call>(); }

}  // namespace kvsafe::fuzz
