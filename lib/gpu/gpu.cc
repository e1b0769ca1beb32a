#include "gpu/gpu.h"

#include <charconv>
#include <thread>

#include "base/module.h"

namespace kvsafe::gpu {

Result<std::optional<int>> parse_device(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name.empty() || name == "cpu") return std::nullopt;
  if (name.starts_with(kPrefix)) {
    uint16_t ordinal = 0;
    const auto [end, problem] = std::from_chars(name.begin() + kPrefix.size(), name.end(), ordinal);
    if (problem == std::errc() && end == name.end()) return ordinal;
  }
  return fail(Code::kUnsupported, "this library has no device \"{}\"; use cpu or cuda:N", name);
}

Result<cuda::Driver*> load_driver() {
  return load_module<cuda::Driver>("cuda", cuda::kModuleVersion,
                                   "NVIDIA's driver, and its CUDA Toolkit");
}

Result<std::shared_ptr<Gpu>> Gpu::open(int ordinal) {
  KVSAFE_ASSIGN(cuda::Driver* const loaded, load_driver());
  cuda::Driver& driver = *loaded;
  const cuda::Outcome<int> count = driver.device_count();
  if (!count) {
    return fail(Code::kUnsupported, "CUDA is unavailable: the driver gave {}", count.error().name);
  }
  if (ordinal >= *count) {
    return fail(Code::kUnsupported, "there is no cuda:{}; this process can see {} devices", ordinal,
                *count);
  }
  auto device = driver.open(ordinal);
  if (!device && device.error().kind == cuda::Fault::Kind::kOutOfMemory) {
    return fail(Code::kOutOfMemory, "cuda:{} has too little free memory to be opened", ordinal);
  }
  if (!device) {
    return fail(Code::kUnsupported,
                "cannot use cuda:{}: {}; it needs compute capability 8.0, an architecture that the "
                "library was built for, and a driver as new as its toolkit",
                ordinal, device.error().name);
  }
  return std::shared_ptr<Gpu>(new Gpu(std::move(*device), ordinal));
}

Status Gpu::health() const noexcept {
  const char* const words = failure_;
  if (!words) return {};
  return fail(error_anyway(Code::kRunner, [&] {
    return fmt::format("cuda:{} has failed with {}; restart the process", ordinal_, words);
  }));
}

void Gpu::note_failure(const char* static_words) noexcept {
  const char* none = nullptr;
  failure_.compare_exchange_strong(none, static_words);
}

// A stream's own wait would spin.
Status Gpu::await(Stream stream) noexcept {
  const auto event = check(device_->create_event());
  const bool has_stopped =
      event && check(device_->record(*event, stream)) && check(device_->await(*event));
  if (event) device_->destroy(*event);
  if (!has_stopped) await_everything();
  return health();
}

// A host's capture forbids it for a while. Any other failure has ended the context, and its work.
void Gpu::await_everything() noexcept {
  for (;;) {
    const cuda::Outcome<> waited = device_->await_all();
    if (waited || waited.error().kind != cuda::Fault::Kind::kCapturing) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

Result<Allocation> Gpu::allocate(Place place, uint64_t size_bytes, std::string_view purpose) {
  const auto made = device_->allocate(place, size_bytes);
  if (!made && made.error().kind == cuda::Fault::Kind::kOutOfMemory) {
    return fail(Code::kOutOfMemory, "cuda:{} cannot give {} bytes of {} memory for {}", ordinal_,
                size_bytes, place == Place::kDevice ? "its" : "pinned host", purpose);
  }
  KVSAFE_ASSIGN(std::byte* const memory, check(made));
  return Allocation(memory, [self = shared_from_this(), place](std::byte* freed) {
    self->device_->free(place, freed);
  });
}

Result<Allocation> Gpu::allocate_zeroed(uint64_t size_bytes, std::string_view purpose,
                                        Stream stream) {
  KVSAFE_ASSIGN(Allocation memory, allocate(Place::kDevice, size_bytes, purpose));
  KVSAFE_TRY(check(device_->zero(memory.get(), size_bytes, stream)));
  KVSAFE_TRY(await(stream));
  return memory;
}

Result<std::shared_ptr<void>> Gpu::create_stream() {
  KVSAFE_ASSIGN(const Stream stream, check(device_->create_stream()));
  return std::shared_ptr<void>(
      stream, [self = shared_from_this()](Stream spent) { self->device_->destroy(spent); });
}

}  // namespace kvsafe::gpu
