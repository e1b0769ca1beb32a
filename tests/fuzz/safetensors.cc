// A checkpoint's weights. The input is a document, a NUL, and choices that say which file it is.

#include "model/safetensors.h"

#include <algorithm>
#include <cstring>

#include "model/checkpoint.h"
#include "tests/fuzz/script.h"
#include "tests/fuzz/small_model.h"
#include "tests/support/temp_dir.h"

namespace kvsafe::fuzz {
namespace {

enum class Part { kHeader, kIndex, kCount };
using Family = CheckpointSpec::Family;

constexpr std::string_view kSingleFile = "model.safetensors";
constexpr std::string_view kIndexFile = "model.safetensors.index.json";

// A sound checkpoint, one file of which each run replaces.
struct Folder {
  Folder(Part part, Family family) {
    CheckpointFiles files = random_checkpoint(small_model(family));
    files.shard_count = part == Part::kIndex ? 2 : 1;
    files.write(dir.path());
    document = read_file(dir.path(part == Part::kIndex ? kIndexFile : kSingleFile));
    if (part == Part::kIndex) return;
    uint64_t header_bytes = 0;
    std::memcpy(&header_bytes, document.data(), sizeof header_bytes);
    data = document.substr(sizeof header_bytes + header_bytes);
    document = document.substr(sizeof header_bytes, header_bytes);
  }

  TempDir dir;
  std::string document;
  std::string data;
};

const Folder& folder_for(Part part, Family family) {
  static const Folder folders[2][2] = {
      {{Part::kHeader, Family::kGpt2}, {Part::kHeader, Family::kLlama}},
      {{Part::kIndex, Family::kGpt2}, {Part::kIndex, Family::kLlama}}};
  return folders[static_cast<int>(part)][static_cast<int>(family)];
}

void write_weights(const Folder& folder, const std::string& header, Choices& choices) {
  std::string file = safetensors_bytes(header, folder.data);
  const uint8_t added_bytes = choices.byte();
  const uint8_t cut_bytes = choices.byte();
  file.resize(file.size() + added_bytes - cut_bytes);
  if (choices.flag()) file.resize(choices.byte());
  // Whatever is left replaces the header's length.
  choices.rest().copy(file.data(), std::min(sizeof(uint64_t), file.size()));
  folder.dir.write(kSingleFile, file);
}

void check_tensors(const TensorStore& store, const std::string& folder) {
  for (const auto& [name, tensor] : store.all()) {
    const File& file = *tensor.file;
    require(file.path().substr(0, file.path().rfind('/')) == folder, "shards are in the folder");
    require(tensor.offset <= file.size_bytes() &&
                tensor.size_bytes <= file.size_bytes() - tensor.offset,
            "a tensor lies inside its file", name);
    for (const auto& [other_name, other] : store.all()) {
      require(&other == &tensor || other.file != tensor.file ||
                  other.offset >= tensor.offset + tensor.size_bytes ||
                  tensor.offset >= other.offset + other.size_bytes,
              "tensors do not overlap", name);
    }
    if (!tensor.dtype) continue;
    auto size_bytes = static_cast<long double>(size_of(*tensor.dtype));
    for (const uint64_t extent : tensor.shape) size_bytes *= extent;
    require(size_bytes == tensor.size_bytes, "a tensor's bytes match its shape", name);
  }
}

void read_weights(const Checkpoint& checkpoint) {
  for (const Weight* weight : weights_of(checkpoint.description())) {
    Bytes rows(weight->rows * weight->columns * size_of(checkpoint.dtype_of(*weight)));
    require(checkpoint.read(*weight, 0, weight->rows, rows).has_value(),
            "the weights of an open checkpoint can be read", weight->tensor);
  }
  require(checkpoint.model_id().has_value(), "an open checkpoint has an id");
}

}  // namespace

bool run(std::string_view input) {
  const std::string document(take_until(input, '\0'));
  Choices choices(input);
  const auto part = choices.kind<Part>();
  const Folder& folder = folder_for(part, choices.one_of({Family::kGpt2, Family::kLlama}));
  if (part == Part::kIndex) {
    folder.dir.write(kIndexFile, document);
  } else {
    write_weights(folder, document, choices);
  }

  const Result<TensorStore> store = TensorStore::open(folder.dir.path(), "");
  if (!succeeded(store)) return false;
  check_tensors(*store, folder.dir.path());
  const Result<Checkpoint> checkpoint = Checkpoint::open(folder.dir.path());
  if (!succeeded(checkpoint)) return false;
  read_weights(*checkpoint);
  return true;
}

Inputs seeds() {
  Inputs inputs;
  for (const Part part : {Part::kHeader, Part::kIndex}) {
    for (const Family family : {Family::kGpt2, Family::kLlama}) {
      inputs.push_back(folder_for(part, family).document +
                       std::string{'\0', static_cast<char>(part), static_cast<char>(family)});
    }
  }
  return inputs;
}

Inputs dictionary() {
  return {R"("dtype":)",
          R"("shape":)",
          R"("data_offsets":)",
          R"("__metadata__":)",
          R"("weight_map":)",
          R"("wte.weight":)",
          R"("model.layers.0.extra":)",
          R"("transformer.h.0.attn.bias":)",
          R"("F32")",
          R"("F16")",
          R"("BF16")",
          R"("I8")",
          R"("..")",
          R"("config.json")",
          "[0,0]",
          "[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]",
          "[4294967296,4294967296]",
          R"({"dtype":"F16","shape":[0],"data_offsets":[0,0]})"};
}

}  // namespace kvsafe::fuzz
