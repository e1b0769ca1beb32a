// Times the GPU's kernels on scattered pages, beside its own ceilings. With --json it prints each
// row as a line of JSON.

#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

#include "gpu/device_memory.h"
#include "runner/cuda_step.h"
#include "runner/runner.h"

namespace kvsafe {
namespace {

// One layer of Llama 3 8B has two planes of this shape, so a block is 32 KiB.
constexpr uint32_t kKvHeads = 8;
constexpr uint32_t kQueryHeads = 32;
constexpr uint32_t kHeadSize = 128;
constexpr uint32_t kPageTokens = 16;
constexpr uint32_t kLayers = 32;
constexpr uint64_t kBlockBytes = uint64_t{kKvHeads} * kHeadSize * kPageTokens * 2;
constexpr uint32_t kRequests = 32;
constexpr uint32_t kDepth = 8192;
constexpr uint32_t kPoolPages = kRequests * kDepth / kPageTokens;
constexpr uint32_t kPlanes = 8;
constexpr uint64_t kPoolBytes = kBlockBytes * kPoolPages * kPlanes;
constexpr int kTurns = 9;

template <typename T>
T need(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// Alternates them, and gives each one's median in seconds.
std::vector<double> time_in_turns(const std::vector<std::function<void()>>& contenders) {
  std::vector<std::vector<double>> times(contenders.size());
  for (int turn = 0; turn <= kTurns; ++turn) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      contenders[i]();
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      if (turn > 0) times[i].push_back(taken.count());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& each : times) {
    std::ranges::sort(each);
    medians.push_back(each[kTurns / 2]);
  }
  return medians;
}

class GpuBench {
 public:
  explicit GpuBench(bool as_json) : as_json_(as_json), table_(kPoolPages) {
    std::iota(table_.begin(), table_.end(), 0);
    std::ranges::shuffle(table_, random_);
    // Finite in both 16-bit types. Zeros would draw less power, and could run faster.
    std::vector<uint16_t> noise(32 << 20);
    for (uint16_t& value : noise) value = (random_() & 0x87ff) | 0x3800;
    for (uint64_t done = 0; done < kPoolBytes; done += 2 * noise.size()) {
      need(gpu_->copy(pool_.get() + done, noise.data(), 2 * noise.size(), stream_.get()));
    }
    need(gpu_->await(stream_.get()));
    fmt::print(stderr, "{}\n", gpu_->device().properties().name);
  }

  // Through the pool's own interface, so the lists of pages and the completions count.
  void measure_pages(bool is_by_position) {
    std::vector<kvsafe_plane> planes;
    planes.reserve(kPlanes);
    for (uint64_t index = 0; index < kPlanes; ++index) {
      planes.push_back({.struct_size = sizeof(kvsafe_plane),
                        .base = plane(index),
                        .token_stride = is_by_position ? kBlockBytes / kPageTokens : 0,
                        .head_stride = is_by_position ? uint64_t{kHeadSize} * 2 : 0,
                        .dtype = KVSAFE_DTYPE_BF16,
                        .head_count = kKvHeads,
                        .head_size = kHeadSize});
    }
    const kvsafe_layout shape{sizeof shape,         planes.data(), kPlanes,
                              sizeof(kvsafe_plane), kPoolPages,    kPageTokens};
    Layout layout = need(Layout::parse(&shape));
    const auto memory = need(gpu::DeviceMemory::create(gpu_));
    need(memory->attach(layout));
    Slots slots{nullptr, &layout, layout.all_planes({0, uint64_t{kPoolPages} * kPageTokens}),
                PageList(1, kPoolPages)};
    std::ranges::transform(table_, slots.pages[0].begin(),
                           [](auto page) { return PageIndex{page}; });
    const gpu::Allocation other = need(gpu_->allocate(gpu::Place::kDevice, kPoolBytes, "a copy"));
    const Buffer buffer{other, {other.get(), kPoolBytes}, true};

    Status status;
    const auto note = [&](const auto& result) {
      if (!result) status = fail(result.error());
    };
    const auto timed = [&](auto start) {
      return [&, start] {
        start();
        memory->drain();
        need(status);
      };
    };
    const std::vector<double> seconds = time_in_turns(
        {timed([&] {
           need(gpu_->copy(other.get(), pool_.get(), kPoolBytes, memory->own_stream()));
           memory->after_own_work(nullptr, note);
         }),
         timed([&] { memory->digest(slots, nullptr, note); }),
         timed([&] { memory->gather(slots, buffer, nullptr, note); }),
         timed([&] { memory->scatter(slots, buffer, nullptr, note); })});
    const auto rate = [&](size_t index) { return kPoolBytes / seconds[index] / 1e9; };
    const char* const kind = is_by_position ? "NHD" : "HND";
    print(fmt::format("seal, {}", kind), "GB/s", rate(1), bandwidth(), "memory bandwidth");
    print(fmt::format("gather, {}", kind), "GB/s", rate(2), rate(0), "device-to-device copy");
    print(fmt::format("scatter, {}", kind), "GB/s", rate(3), rate(0), "device-to-device copy");
  }

  // A step of kLayers layers, which take turns among the pool's pairs of planes.
  void measure_attention() {
    const CudaStep step = plan_decode();
    std::vector<cuda::Tag> tags(kPoolPages);
    for (uint32_t entry = 0; entry < kPoolPages; ++entry) {
      tags[table_[entry]] = {1 + entry / kRequestPages, entry % kRequestPages, kPageTokens};
    }
    const cuda::Guard guard{upload(tags),        kPoolPages,        kPageTokens,
                            upload(step.claims), upload(step.runs), upload(step.verdicts)};
    std::vector<float> queries(size_t{kRequests} * kQueryHeads * kHeadSize);
    for (float& query : queries) query = std::normal_distribution<float>()(random_);
    cuda::Merge attention{
        {{nullptr, nullptr, cuda::Element::kF16, kKvHeads, kHeadSize, upload(step.sequences),
          upload(step.entries), guard},
         upload(step.tasks),
         static_cast<uint32_t>(step.tasks.size()),
         kQueryHeads / kKvHeads,
         UINT32_MAX,
         0.088F,
         {upload(queries), kQueryHeads * kHeadSize},
         upload(std::vector<float>(step.tasks.size() * kKvHeads * cuda::kTileQueries *
                                   cuda::partial_floats(kHeadSize)))},
        upload(step.tiles),
        kRequests};
    const cuda::CheckTables check{
        guard, upload(std::vector{kRequests}), kRequests, 0, upload(table_), kRequestPages};

    constexpr int kChecks = 1000;
    const std::vector<double> seconds =
        time_in_turns({[&] {
                         for (uint64_t layer = 0; layer < kLayers; ++layer) {
                           attention.attend.kv.keys =
                               reinterpret_cast<uint16_t*>(plane(2 * layer % kPlanes));
                           attention.attend.kv.values =
                               reinterpret_cast<uint16_t*>(plane(2 * layer % kPlanes + 1));
                           need(gpu_->launch(attention.attend, stream_.get()));
                           need(gpu_->launch(attention, stream_.get()));
                         }
                         need(gpu_->await(stream_.get()));
                       },
                       [&] {
                         for (int i = 0; i < kChecks; ++i) need(gpu_->launch(check, stream_.get()));
                         need(gpu_->await(stream_.get()));
                       }});
    std::vector<cuda::Verdict> verdicts(kRequests);
    need(gpu_->copy(verdicts.data(), guard.verdicts, kRequests * sizeof(cuda::Verdict),
                    stream_.get()));
    need(gpu_->await(stream_.get()));
    if (std::ranges::count(verdicts, cuda::Verdict::kPassed) != kRequests) {
      throw std::runtime_error("a request failed its tag check, so its pages were not read");
    }
    print("decode attention", "GB/s", 2.0 * kLayers * kBlockBytes * kPoolPages / seconds[0] / 1e9,
          bandwidth(), "memory bandwidth");
    print("tag check", "us", seconds[1] / kChecks * 1e6, seconds[0] * 1e6, "a step's attention");
  }

 private:
  static constexpr uint32_t kRequestPages = kDepth / kPageTokens;

  std::byte* plane(uint64_t index) const { return pool_.get() + index * kBlockBytes * kPoolPages; }

  // In GB/s, from the memory's clock and the width of its bus.
  static double bandwidth() {
    int kilohertz = 0;
    int bits = 0;
    cuDeviceGetAttribute(&kilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 0);
    cuDeviceGetAttribute(&bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 0);
    return 2e-6 * kilohertz * bits / 8;
  }

  CudaStep plan_decode() const {
    const Token token = 0;
    std::vector<const uint32_t*> tables(kRequests);
    std::vector<SequenceInternals> owners(kRequests);
    std::vector<SequenceInternals*> internals;
    std::vector<kvsafe_sequence> sequences;
    for (size_t i = 0; i < kRequests; ++i) {
      tables[i] = &table_[i * kRequestPages];
      owners[i].owners = {{Owner{i + 1}, UINT64_MAX}};
      sequences.push_back(
          {sizeof(kvsafe_sequence), &token, 1, kDepth - 1, &tables[i], kRequestPages, nullptr});
      internals.push_back(&owners[i]);
    }
    const kvsafe_layout layout{.page_tokens = kPageTokens};
    CudaStep step;
    step.plan({{.sequences = sequences.data(),
                .sequence_count = kRequests,
                .sequence_stride = sizeof(kvsafe_sequence)},
               internals},
              {.vocab_size = 1,
               .context_tokens = kDepth,
               .head_count = kQueryHeads,
               .kv_head_count = kKvHeads},
              {.layout = &layout, .context_tokens = kDepth, .max_step_tokens = 768});
    return step;
  }

  template <typename T>
  T* upload(const std::vector<T>& values) {
    const size_t size_bytes = values.size() * sizeof(T);
    kept_.push_back(need(gpu_->allocate(gpu::Place::kDevice, size_bytes, "an array")));
    need(gpu_->copy(kept_.back().get(), values.data(), size_bytes, stream_.get()));
    need(gpu_->await(stream_.get()));
    return reinterpret_cast<T*>(kept_.back().get());
  }

  void print(const std::string& name, std::string_view unit, double ours, double peer,
             const char* peer_name) const {
    if (as_json_) {
      fmt::print(
          R"({{"name": "{}", "unit": "{}", "ours": {}, "peer": {}, "peer_name": "{}", "ratio": {}}})"
          "\n",
          name, unit, ours, peer, peer_name, unit == "us" ? peer / ours : ours / peer);
    } else {
      fmt::print("{:18}{:8.1f} {:5} {:6.3g}% of {} ({:.0f})\n", name, ours, unit, 100 * ours / peer,
                 peer_name, peer);
    }
  }

  const bool as_json_;
  std::mt19937 random_{1};
  std::vector<uint32_t> table_;
  std::shared_ptr<gpu::Gpu> gpu_ = need(gpu::Gpu::open(0));
  std::shared_ptr<void> stream_ = need(gpu_->create_stream());
  gpu::Allocation pool_ = need(gpu_->allocate(gpu::Place::kDevice, kPoolBytes, "the pool"));
  std::vector<gpu::Allocation> kept_;
};

}  // namespace
}  // namespace kvsafe

int main(int argc, char** argv) {
  const bool as_json = argc == 2 && argv[1] == std::string_view("--json");
  if (argc > 1 && !as_json) {
    std::fputs("usage: ./dev bench gpu [--json]\n", stderr);
    return 2;
  }
  try {
    kvsafe::GpuBench bench(as_json);
    bench.measure_pages(false);
    bench.measure_pages(true);
    bench.measure_attention();
    return 0;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
  }
}
