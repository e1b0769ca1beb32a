#pragma once

#include "gpu/slot_jobs.h"
#include "gpu/tag_mirror.h"

namespace kvsafe::gpu {

// A pool's memory on a GPU. The pool's own stream waits for a host's only where a pull goes on from
// its write in one page, so copies and checksums go on whatever the host's streams are doing.
class DeviceMemory final : public Memory {
 public:
  static Result<std::unique_ptr<DeviceMemory>> create(std::shared_ptr<Gpu> gpu);
  // Null if the pool is not on a GPU.
  static DeviceMemory* of(const Pool& pool) { return dynamic_cast<DeviceMemory*>(&pool.memory()); }

  const std::shared_ptr<Gpu>& gpu() const { return gpu_; }
  Stream own_stream() const { return stream_.get(); }
  Watcher& watcher() const { return *watcher_; }
  Scratch& scratch(Place place) const { return place == Place::kDevice ? *on_device_ : *pinned_; }

  // Of the tags as of the last publish_tags(), for work that follows that on the pool's own stream.
  cuda::Guard guard_of(size_t group) const { return tags_->guard_of(group); }
  Status publish_tags(Pool& pool);
  // A page of zeros in every group. It is the same one for as long as anyone holds it.
  struct ZeroPage {
    Pin pin;
    std::vector<uint32_t> pages;
  };
  Result<ZeroPage> zero_page(Pool& pool);

  // As accept_stream(), for work that may be captured.
  Result<Stream> accept_any_stream(void* given) const;

  Status attach(Layout& layout) override;
  bool mirrors_tags() const override { return true; }
  Result<Pin> prepare_for_copies(std::span<std::byte> host_memory) override;
  UniqueFd export_dma_buf(std::span<std::byte> range) override;
  Status health() const override { return gpu_->health(); }

  Result<Stream> accept_stream(void* given) const override;
  Status check_is_live(Stream stream) const override;
  Pin extend(const Pin& pin, Stream stream) override;
  void note_write(const Pin& lease, Stream stream) override;
  void follow_writes(const Pin& lease, Stream stream) override;
  void after_own_work(const Pin& pin, Completion<> done) override;
  Status prepare_step(Pool& pool) override;
  void drain() noexcept override { watcher_->drain(own_stream()); }

  void fill(Slots slots, std::byte value, Stream stream) override;
  void digest(Slots slots, Stream stream, Completion<std::vector<uint64_t>> done) override;
  void gather(Slots slots, Buffer into, Stream stream, Completion<> done) override;
  void scatter(Slots slots, Buffer from, Stream stream, Completion<> done) override;

 private:
  explicit DeviceMemory(std::shared_ptr<Gpu> gpu);

  Stream or_own(Stream stream) const { return stream ? stream : own_stream(); }

  const std::shared_ptr<Gpu> gpu_;
  const std::shared_ptr<Scratch> on_device_;
  const std::shared_ptr<Scratch> pinned_;
  std::shared_ptr<void> stream_;
  Allocation pages_;  // Null if they are adopted.
  std::unique_ptr<SlotJobs> jobs_;
  std::unique_ptr<TagMirror> tags_;
  std::mutex zero_page_mutex_;
  std::weak_ptr<const Lease> zero_page_;
  std::unique_ptr<Watcher> watcher_;
};

// For a device as parse_device() gives it.
Result<std::unique_ptr<Memory>> make_memory(std::optional<int> ordinal);

}  // namespace kvsafe::gpu
