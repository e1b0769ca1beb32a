#include "carrier/tcp_carrier.h"

#include <algorithm>
#include <cstring>

#include "carrier/tcp_stream.h"

// The request is one byte: how many streams the destination would have. The answer is a token for
// each stream; the first is the express lane. A place is a TcpPlace.

namespace kvsafe {
namespace {

struct TcpPlace {
  uint32_t stream;
  uint32_t size_bytes;
};

constexpr uint64_t kTcpPieceBytes = uint64_t{2} << 20;

// A link is not broken by a pause that TCP would ride out, however eager the heartbeats are.
constexpr Duration kShortestSilence = std::chrono::seconds(3);

struct TcpShared {
  CarrierContext context;
  Rendezvous& rendezvous;
  Encryption encryption;
};

// The node's loop's hold on a stream, which lives on a worker.
template <typename Stream>
class RemoteStream {
 public:
  RemoteStream() = default;
  RemoteStream(const RemoteStream&) = delete;
  ~RemoteStream() {
    try {
      post([](Stream& stream) { stream.close(); });
    } catch (...) {  // NOLINT(bugprone-empty-catch): out of memory; it goes with its worker.
    }
  }

  // Gives the handler that opens this stream, number `index` of its link, and then calls `done`.
  const Rendezvous::Handler& await(const TcpShared& shared, size_t index,
                                   std::shared_ptr<Fuse> fuse, Completion<> done) {
    handler_ = std::make_shared<Completion<Detached>>(
        [this, &shared, index, fuse = std::move(fuse),
         done = std::move(done)](Result<Detached> connection) {
          if (!connection) return done(fail(std::move(connection).error()));
          Workers& workers = shared.context.workers;
          worker_ = index == 0 ? &workers.express() : &workers.next();
          open(shared, fuse, std::move(*connection));
          done({});
        });
    return handler_;
  }

  bool was_opened() const { return worker_ != nullptr; }

  // If the stream has ended, `task` is dropped. It is dispatched, since one left on the node's loop
  // would be slower, and could outlive its worker.
  template <typename F>
  void post(F task) {
    if (stream_.expired()) return;
    worker_->loop().dispatch([weak = stream_, task = std::move(task)]() mutable {
      if (const auto stream = weak.lock()) task(*stream);
    });
  }

 private:
  void open(const TcpShared& shared, const std::shared_ptr<Fuse>& fuse, Detached connection) {
    give_up_after(connection.socket.get(), std::max(shared.context.peer_timeout, kShortestSilence));
    auto stream = std::make_shared<Stream>(*worker_, fuse);
    stream_ = stream;
    std::optional<TlsStream> tls;
    if (shared.encryption == Encryption::kOn) tls = std::move(connection.tls);
    worker_->loop().dispatch(
        [stream = std::move(stream), socket = std::move(connection.socket),
         tls = std::move(tls)]() mutable { stream->open(std::move(socket), std::move(tls)); });
  }

  Rendezvous::Handler handler_;
  Worker* worker_ = nullptr;
  std::weak_ptr<Stream> stream_;
};

class TcpInlet final : public Inlet {
 public:
  TcpInlet(const TcpShared& shared, std::string address, std::shared_ptr<Fuse> fuse)
      : shared_(shared), address_(std::move(address)), fuse_(std::move(fuse)) {}

  Bytes request() const override { return {static_cast<std::byte>(most_streams())}; }

  void connect(ByteView answer, Completion<> ready) override {
    Rendezvous::Token token{};
    unopened_count_ = answer.size() / token.size();
    if (answer.size() % token.size() != 0 || answer.empty() || unopened_count_ > most_streams()) {
      return ready(fail(Code::kProtocol, "{} bytes are not tokens for streams", answer.size()));
    }
    ready_ = std::move(ready);
    for (; !answer.empty(); answer = answer.subspan(token.size())) {
      std::ranges::copy(answer.first(token.size()), token.begin());
      const size_t index = streams_.size();
      shared_.rendezvous.attach(
          address_, token,
          streams_.emplace_back().await(shared_, index, fuse_, [this](const Status& opened) {
            if (ready_ && (!opened || --unopened_count_ == 0)) std::exchange(ready_, {})(opened);
          }));
    }
  }

  void fetch(Fetch fetch) override {
    TcpPlace place{};
    if (fetch.place().size() == sizeof place) {
      std::memcpy(&place, fetch.place().data(), sizeof place);
    }
    if (place.stream >= streams_.size() || place.size_bytes != fetch.size_bytes()) {
      // Bytes that nobody expects are on their way, so the whole link is lost.
      const Error why{Code::kProtocol, "the source put a read of the wrong size on a stream"};
      fuse_->blow(why);
      return fetch.finish(fail(why));
    }
    streams_[place.stream].post([fetch = std::move(fetch)](TcpReceivingStream& stream) mutable {
      stream.receive(std::move(fetch));
    });
  }

  void skip(Fetch unwanted) override { fetch(std::move(unwanted)); }

  void fence(ReadId id) override {
    for (auto& remote : streams_) {
      remote.post([id](TcpReceivingStream& stream) { stream.fence(id); });
    }
  }

 private:
  size_t most_streams() const { return shared_.context.workers.count() + 1; }

  const TcpShared& shared_;
  const std::string address_;
  const std::shared_ptr<Fuse> fuse_;
  Completion<> ready_;
  size_t unopened_count_ = 0;
  std::deque<RemoteStream<TcpReceivingStream>> streams_;
};

class TcpOutlet final : public Outlet {
 public:
  TcpOutlet(const TcpShared& shared, size_t stream_count, const std::shared_ptr<Fuse>& fuse) {
    for (size_t index = 0; index < stream_count; ++index) {
      const Rendezvous::Token token = shared.rendezvous.expect(
          streams_.emplace_back().await(shared, index, fuse, [fuse](const Status& opened) {
            if (!opened) fuse->blow(opened.error());
          }));
      tokens_.insert(tokens_.end(), token.begin(), token.end());
    }
  }

  Bytes answer() const override { return tokens_; }

  Result<Bytes> serve(Parcel parcel) override {
    TcpPlace place{};
    if (parcel.lane == Lane::kBulk) place.stream = 1 + turn_++ % (streams_.size() - 1);
    place.size_bytes = static_cast<uint32_t>(total_size(parcel.runs));
    if (!streams_[place.stream].was_opened()) {
      return fail(Code::kProtocol, "a read came before its data connection");
    }
    streams_[place.stream].post([parcel = std::move(parcel)](TcpSendingStream& stream) mutable {
      stream.send(std::move(parcel));
    });
    return to_bytes(object_bytes(place));
  }

 private:
  Bytes tokens_;
  std::deque<RemoteStream<TcpSendingStream>> streams_;
  size_t turn_ = 0;
};

class TcpCarrier final : public Carrier {
 public:
  explicit TcpCarrier(const TcpShared& shared) : shared_(shared) {}

  Traits traits() const override {
    const bool is_encrypted = shared_.encryption == Encryption::kOn;
    return {.name = is_encrypted ? kTcpName : "tcp-plain",
            .reach = is_encrypted ? Reach::kAnywhere : Reach::kTrustedFabric,
            .reaches_pool = shared_.context.pool.memory().is_host(),
            .piece_bytes = kTcpPieceBytes,
            .window_bytes = shared_.context.workers.window_for(kTcpPieceBytes)};
  }

  // It dials the very address that the control connection reached, since a name may have several.
  Result<std::unique_ptr<Inlet>> open_inlet(PeerId source, std::shared_ptr<Fuse> fuse) override {
    KVSAFE_ASSIGN(const Route route, shared_.context.network.route_to(source));
    KVSAFE_TRY(shared_.context.workers.start());
    return std::make_unique<TcpInlet>(shared_, route.remote.text(), std::move(fuse));
  }

  Result<std::unique_ptr<Outlet>> open_outlet(PeerId /*destination*/, ByteView request,
                                              std::shared_ptr<Fuse> fuse) override {
    const size_t wanted = request.empty() ? 0 : std::to_integer<size_t>(request.front());
    if (wanted < 2) return fail(Code::kProtocol, "a link needs two streams, not {}", wanted);
    Workers& workers = shared_.context.workers;
    KVSAFE_TRY(workers.start());
    return std::make_unique<TcpOutlet>(shared_, std::min(wanted, workers.count() + 1), fuse);
  }

 private:
  const TcpShared shared_;
};

}  // namespace

std::unique_ptr<Carrier> make_tcp_carrier(const CarrierContext& context, Rendezvous& rendezvous,
                                          Encryption encryption) {
  return std::make_unique<TcpCarrier>(TcpShared{context, rendezvous, encryption});
}

}  // namespace kvsafe
