#include <algorithm>

#include "base/hash.h"
#include "base/invariant.h"
#include "carrier/verbs_link.h"

namespace kvsafe::verbs {
namespace {

class ProbeLanding final : public Landing {
 public:
  const Runs& runs() const override { return runs_; }
  bool is_staged() const override { return true; }
  void note_landed(uint64_t /*size_bytes*/) override {}
  uint64_t digest() const { return hash64(bytes_); }

 private:
  Bytes bytes_{kProbeBytes};
  Runs runs_{bytes_};
};

class VerbsInlet final : public Inlet {
 public:
  VerbsInlet(Fabric& fabric, std::shared_ptr<Fuse> fuse)
      : fabric_(fabric), fuse_(std::move(fuse)) {}

  ~VerbsInlet() override {
    for (Rail& rail : rails_) rail.close();
  }

  Status open(PeerId source) {
    Workers& workers = fabric_.context.workers;
    KVSAFE_ASSIGN(auto working, fabric_.working_ports(source, Role::kReader));
    request_.ends = std::move(working.ends);
    rails_.resize(working.ports.size());
    const size_t reader_count = 1 + divide_up(workers.count(), rails_.size());
    for (size_t index = 0; index < rails_.size(); ++index) {
      auto& readers = rails_[index].readers;
      readers.reserve(reader_count);
      while (readers.size() < reader_count) {
        Worker& home = readers.empty() ? workers.express() : workers.next();
        KVSAFE_ASSIGN(auto reader, Reader::open(*working.ports[index], home, fabric_.registry,
                                                fabric_.quarantine));
        readers.push_back(std::move(reader));
        request_.ends[index].queue_pairs.push_back(readers.back()->number());
      }
    }
    return {};
  }

  Bytes request() const override { return encode(request_); }

  void connect(ByteView answer_bytes, Completion<> ready) override {
    const Result<LinkAnswer> answer = decode_answer(answer_bytes, request_);
    if (!answer) return ready(fail(answer.error()));
    ready_ = std::move(ready);
    for (const LinkAnswer::Rail& far : answer->rails) connect_rail(far, *answer);
  }

  // Whether the source could pair a port that is down shows only once it is up, so that counts too.
  bool is_degraded() const override {
    return rails_.size() < fabric_.ports.size() ||
           std::ranges::any_of(rails_, [](const Rail& rail) { return rail.failure.has_value(); });
  }

  void fetch(Fetch fetch) override {
    invariant(express_ != nullptr, "a link is ready before it is used");
    if (fetch.lane() == Lane::kExpress) return express_->fetch(std::move(fetch));
    // The shortest queue, so that a slow rail gets less. Equals take turns.
    std::ranges::rotate(bulk_, bulk_.begin() + 1);
    (*std::ranges::min_element(bulk_, {}, &Reader::backlog_bytes))->fetch(std::move(fetch));
  }

  void fence(ReadId id) override {
    if (express_ && express_->fence(id)) return;
    for (Reader* reader : bulk_) {
      if (reader->fence(id)) return;
    }
  }

 private:
  struct Rail {
    std::vector<std::shared_ptr<Reader>> readers;  // The first is for the express lane.
    std::optional<Error> failure;

    void close() noexcept {
      for (const auto& reader : readers) reader->close();
      readers.clear();
    }
  };

  struct Trial {
    std::shared_ptr<Reader> reader;
    Path path;
    Fetch probe;
  };

  void connect_rail(const LinkAnswer::Rail& far, const LinkAnswer& answer) {
    RailEnd near = request_.ends[far.partner];
    near.gids = {near.gids[far.partner_gid]};
    auto route = std::make_shared<const ReaderRoute>(ReaderRoute{
        fmt::format("the RDMA path from {} to {}", describe(near), describe(far.end)), far.device,
        answer.devices[far.device], std::min(near.max_message_bytes, far.end.max_message_bytes)});

    std::vector<Trial> trials;
    for (const auto& reader : rails_[far.partner].readers) {
      trials.push_back({reader, path_between(near, far.end, trials.size(), fabric_.context),
                        make_probe(far.partner, answer)});
    }
    probes_left_ += trials.size();
    paired_.push_back(far.partner);
    const Status begun = fabric_.connectors.run([trials = std::move(trials), route]() mutable {
      Status connected;
      for (Trial& trial : trials) {
        if (connected) connected = trial.reader->connect(trial.path, route);
        if (connected) {
          trial.reader->fetch(std::move(trial.probe));
        } else {
          trial.probe.finish(connected);
        }
      }
    });
    if (!begun) rails_[far.partner].failure = begun.error();
  }

  Fetch make_probe(size_t rail, const LinkAnswer& answer) {
    const auto landing = std::make_shared<ProbeLanding>();
    auto report = fabric_.context.workers.express().loop().completion(
        [weak = std::weak_ptr(self_), rail, landing, digest = answer.probe_digest](Status result) {
          if (result && landing->digest() != digest) {
            result = fail(Code::kPeerUnavailable, "a trial read over RDMA brought the wrong bytes");
          }
          if (const auto self = weak.lock()) (*self)->on_probed(rail, result);
        });
    return {ReadId{}, Lane::kBulk, answer.probe, landing,
            [report = std::move(report)](Status result) {
              try {
                report(std::move(result));
              } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it times out.
              }
            }};
  }

  void on_probed(size_t rail, const Status& result) {
    if (!result && !rails_[rail].failure) rails_[rail].failure = result.error();
    if (--probes_left_ > 0) return;
    const Completion<> ready = std::move(ready_);
    ready(keep_proven_rails());
  }

  Status keep_proven_rails() {
    for (size_t index = 0; index < rails_.size(); ++index) {
      if (rails_[index].failure || std::ranges::count(paired_, index) == 0) rails_[index].close();
    }
    for (const size_t index : paired_) {
      const auto& readers = rails_[index].readers;
      if (readers.empty()) continue;
      if (!express_) express_ = readers.front().get();
      for (const auto& reader : readers) reader->join(fuse_);
      for (const auto& reader : std::span(readers).subspan(1)) bulk_.push_back(reader.get());
    }
    if (!express_) {
      const Error& why = *rails_[paired_.front()].failure;
      if (why.code != Code::kPeerUnavailable) return fail(why);
      return fail(why.code,
                  "{}; check that the two ports reach each other (ibv_rc_pingpong), or choose "
                  "others with rdma_devices",
                  why.message);
    }
    for (const Rail& rail : rails_) {
      if (rail.failure) {
        fabric_.context.log.warning("leaving out a rail: {}", rail.failure->message);
      }
    }
    return {};
  }

  Fabric& fabric_;
  const std::shared_ptr<Fuse> fuse_;
  const std::shared_ptr<VerbsInlet*> self_ = std::make_shared<VerbsInlet*>(this);
  LinkRequest request_;
  std::vector<Rail> rails_;     // By the request's ends.
  std::vector<size_t> paired_;  // Those that the source took, the best first.
  Completion<> ready_;
  size_t probes_left_ = 0;
  Reader* express_ = nullptr;
  std::vector<Reader*> bulk_;
};

}  // namespace

Result<std::unique_ptr<Inlet>> open_inlet(Fabric& fabric, PeerId source,
                                          std::shared_ptr<Fuse> fuse) {
  auto inlet = std::make_unique<VerbsInlet>(fabric, std::move(fuse));
  KVSAFE_TRY(inlet->open(source));
  return inlet;
}

}  // namespace kvsafe::verbs
