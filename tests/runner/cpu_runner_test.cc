#include "runner/cpu_runner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "tests/runner/cpu_rig.h"
#include "tests/runner/reference_model.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/matchers.h"
#include "tests/support/temp_dir.h"

namespace kvsafe {
namespace {

using Family = CheckpointSpec::Family;

constexpr Dtype kDtypes[] = {Dtype::kF32, Dtype::kF16, Dtype::kBf16};
constexpr uint32_t kVocabSize = 259;
constexpr uint32_t kContextTokens = 300;

bool same_bits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0 &&
         std::ranges::all_of(a, [](float x) { return std::isfinite(x); });
}

class CpuRunner : public testing::TestWithParam<Family> {
 protected:
  Checkpoint open(const CheckpointFiles& files) {
    folder = dir.path(std::to_string(folder_count_++));
    files.write(folder);
    return must(Checkpoint::open(folder));
  }
  Checkpoint open() { return open(random_checkpoint(spec)); }

  // Token 0 is left for tests to poison.
  std::vector<Token> prompt(size_t length) {
    std::vector<Token> tokens(length);
    for (Token& token : tokens) token = static_cast<Token>(1 + engine() % (kVocabSize - 1));
    return tokens;
  }

  CheckpointSpec spec = {.family = GetParam(),
                         .vocab_size = kVocabSize,
                         .context_tokens = kContextTokens,
                         .hidden_size = 72,
                         .mlp_size = 157,
                         .head_count = 12,
                         .kv_head_count = 3,
                         .head_size = 10,
                         .window_tokens = 41};
  std::mt19937 engine{1};
  TempDir dir;
  std::string folder;

 private:
  int folder_count_ = 0;
};
INSTANTIATE_TEST_SUITE_P(, CpuRunner, testing::ValuesIn(CheckpointSpec::kFamilies),
                         [](const auto& test) { return model_type_of(test.param); });

TEST_P(CpuRunner, LogitsAgreeWithTheDescriptionInDoublePrecision) {
  for (const bool variant : {false, true}) {
    spec.tied_output = spec.biases = variant;
    const Checkpoint checkpoint = open();
    CpuRig rig(checkpoint, {.threads = 2, .kv_dtype = Dtype::kF32});
    RigSequence sequence = rig.admit(prompt(variant ? 9 : 70));
    for (const std::vector<double>& expected : reference_logits(checkpoint, sequence.tokens)) {
      must(rig.step({{sequence, 1}}));
      for (size_t i = 0; i < kVocabSize; ++i) {
        ASSERT_NEAR(sequence.logits[i], expected[i], 2e-4) << "after " << sequence.done;
      }
    }
  }
}

TEST_P(CpuRunner, TheSameWeightsInAnyMixOfTypesGiveTheSameBits) {
  const std::vector<Token> tokens = prompt(20);
  const std::vector<float> expected = CpuRig(open(), {}).run(tokens);
  for (size_t turn = 0; turn < 3; ++turn) {
    CheckpointFiles files = random_checkpoint(spec);
    size_t index = turn;
    for (auto& [name, tensor] : files.tensors) tensor.dtype = kDtypes[index++ % 3];
    EXPECT_TRUE(same_bits(CpuRig(open(files), {}).run(tokens), expected));
  }
}

TEST_P(CpuRunner, Bf16ActivationsStayCloseOrAreRefusedByName) {
  const auto load = [&](Dtype dtype) {
    return load_cpu_runner(open(), {.activation_dtype = dtype});
  };
  EXPECT_TRUE(is_error(load(Dtype::kF16), Code::kUnsupported, {"activation_dtype is f16"}));
  EXPECT_TRUE(is_error(load(Dtype::kBf16), Code::kUnsupported, {"bf16 weights", ".weight is f32"}));
  spec.dtype = Dtype::kBf16;
  if (!cpu::best_kernels().multiplies_pairs()) {
    EXPECT_TRUE(is_error(load(Dtype::kBf16), Code::kUnsupported, {"AVX512-BF16"}));
    return;
  }
  const std::vector<Token> tokens = prompt(20);
  const std::vector<float> precise = CpuRig(open(), {}).run(tokens);
  const std::vector<float> rough = CpuRig(open(), {.activation_dtype = Dtype::kBf16}).run(tokens);
  EXPECT_NE(rough, precise);
  for (size_t i = 0; i < kVocabSize; ++i) ASSERT_NEAR(rough[i], precise[i], 0.2) << i;
}

TEST_P(CpuRunner, NoChunkSizePageSizeOrThreadCountChangesABit) {
  const Checkpoint checkpoint = open();
  const std::vector<Token> tokens = prompt(kContextTokens);
  const struct {
    uint32_t threads;
    uint32_t page_tokens;
    size_t chunk;
  } cases[] = {{2, 1, 1}, {3, 7, 5}, {2, 16, 97}, {7, 100, 299}, {1, 512, 64}};
  for (const Dtype kv_dtype : kDtypes) {
    const std::vector<float> expected = CpuRig(checkpoint, {.kv_dtype = kv_dtype}).run(tokens);
    for (const auto [threads, page_tokens, chunk] : cases) {
      CpuRig rig(checkpoint, {threads, kv_dtype, page_tokens});
      EXPECT_TRUE(same_bits(rig.run(tokens, chunk), expected)) << name_of(kv_dtype) << " " << chunk;
    }
  }
}

// Every step's logits are compared, not only the last.
TEST_P(CpuRunner, NoRandomMixOfSequencesChunksPagesAndThreadsChangesABit) {
  const auto draw = [&](uint32_t most) { return static_cast<uint32_t>(1 + engine() % most); };
  spec.layer_count = 3;  // The last attends only for logits, and Qwen's first has no window.
  engine.seed(static_cast<int>(GetParam()));
  spec.dtype = Dtype::kBf16;
  for (const Dtype kv_dtype : kDtypes) {
    const bool rounds = kv_dtype == Dtype::kBf16 && cpu::best_kernels().multiplies_pairs();
    const Dtype activation_dtype = rounds ? Dtype::kBf16 : Dtype::kF32;
    spec.window_tokens = draw(150);
    const Checkpoint checkpoint = open();
    const uint32_t threads = draw(4);
    const uint32_t page_tokens = draw(70);
    const uint32_t max_chunk = draw(44);
    SCOPED_TRACE(fmt::format("{}, window {}, {} threads, pages of {}, chunks to {}",
                             name_of(kv_dtype), spec.window_tokens, threads, page_tokens,
                             max_chunk));
    CpuRig alone(checkpoint, {.kv_dtype = kv_dtype, .activation_dtype = activation_dtype});
    CpuRig rig(checkpoint, {threads, kv_dtype, page_tokens, activation_dtype});
    std::vector<RigSequence> sequences;
    std::map<size_t, std::vector<std::vector<float>>> expected;  // By length, then position.
    for (const size_t length : {1, 2, 15, 16, 17, 64, 65, 130, 200}) {
      RigSequence twin = alone.admit(prompt(length));
      sequences.push_back(rig.admit(twin.tokens));
      while (twin.done < length) {
        must(alone.step({{twin, 1}}));
        expected[length].push_back(twin.logits);
      }
    }
    while (!sequences.empty()) {
      std::shuffle(sequences.begin(), sequences.end(), engine);
      std::vector<CpuRig::Part> parts;
      for (RigSequence& sequence : std::span(sequences).first(draw(sequences.size()))) {
        const size_t left = sequence.tokens.size() - sequence.done;
        const size_t count = std::min<size_t>(left, draw(2) == 1 ? 1 : draw(max_chunk));
        parts.push_back({sequence, count, count == left || draw(2) == 1});
      }
      must(rig.step(parts));
      for (const auto& [sequence, count, wants_logits] : parts) {
        if (!wants_logits) continue;
        ASSERT_TRUE(same_bits(sequence.logits, expected[sequence.tokens.size()][sequence.done - 1]))
            << "after " << sequence.done << " of " << sequence.tokens.size();
      }
      std::erase_if(sequences, [](const auto& each) { return each.done == each.tokens.size(); });
    }
  }
}

// A few long sequences are too little work to divide, so threads share their segments. These have
// eight, which is enough for two threads to keep the heads together, and too few for five.
TEST(CpuRunnerAtDepth, NoSharingAmongThreadsChangesABit) {
  for (const Family family : {Family::kLlama, Family::kMistral}) {
    const TempDir dir;
    random_checkpoint({.family = family,
                       .context_tokens = 2200,
                       .hidden_size = 16,
                       .mlp_size = 16,
                       .head_count = 4,
                       .kv_head_count = 2,
                       .head_size = 4,
                       .window_tokens = 530})
        .write(dir.path("model"));
    const Checkpoint checkpoint = must(Checkpoint::open(dir.path("model")));
    std::mt19937 engine(1);
    const auto logits_with = [&](uint32_t threads) {
      engine.seed(1);
      CpuRig rig(checkpoint, {.threads = threads});
      std::vector<RigSequence> sequences;
      for (const size_t length : {2100, 1100}) {
        std::vector<Token> tokens(length);
        for (Token& token : tokens) token = engine() % checkpoint.description().vocab_size;
        RigSequence& sequence = sequences.emplace_back(rig.admit(tokens));
        while (sequence.done < length - 10) must(rig.step({{sequence, threads == 1 ? 10U : 5U}}));
      }
      std::vector<float> all;
      for (const size_t count : {1, 3, 1}) {
        must(rig.step({{sequences[0], count}, {sequences[1], 1}}));
        must(rig.step({{sequences[0], 1}}));
        for (const RigSequence& each : sequences) {
          all.insert(all.end(), each.logits.begin(), each.logits.end());
        }
      }
      return all;
    };
    const std::vector<float> expected = logits_with(1);
    for (const uint32_t threads : {2, 5}) EXPECT_TRUE(same_bits(logits_with(threads), expected));
  }
}

TEST_P(CpuRunner, EverySequenceOfALargeBatchGetsItsOwnLogits) {
  const Checkpoint checkpoint = open();
  CpuRig alone(checkpoint, {});
  CpuRig rig(checkpoint, {.threads = 2});
  std::vector<RigSequence> sequences(101);
  std::vector<CpuRig::Part> parts;
  parts.reserve(sequences.size());
  for (RigSequence& sequence : sequences) parts.push_back({sequence = rig.admit(prompt(2)), 2});
  must(rig.step(parts));
  for (const RigSequence& sequence : sequences) {
    ASSERT_TRUE(same_bits(sequence.logits, alone.run(sequence.tokens)));
  }
}

TEST_P(CpuRunner, NanOrInfinityInOneSequenceReachesNoOther) {
  for (const float poison : {NAN, INFINITY}) {
    CheckpointFiles files = random_checkpoint(spec);
    for (auto& [name, tensor] : files.tensors) {
      if (name.ends_with("wte.weight") || name.ends_with("embed_tokens.weight")) {
        tensor.values[0] = poison;
      }
    }
    CpuRig rig(open(files), {.threads = 2});
    const std::vector<Token> tokens = prompt(9);
    const std::vector<float> expected = rig.run(tokens);
    RigSequence before = rig.admit(tokens);
    RigSequence poisoned = rig.admit({5, 0, 5});
    RigSequence after = rig.admit(tokens);
    must(rig.step({{before, 9}, {poisoned, 3}, {after, 9}}));
    EXPECT_TRUE(std::isnan(poisoned.logits[1]));
    EXPECT_TRUE(same_bits(before.logits, expected));
    EXPECT_TRUE(same_bits(after.logits, expected));
    EXPECT_TRUE(same_bits(rig.run(tokens), expected)) << "it stayed in the scratch memory";
  }
}

TEST_P(CpuRunner, AStepBeyondItsLimitsFailsAndTheNextIsExact) {
  CpuRig rig(open(), {});
  const std::vector<float> expected = rig.run({1, 2, 3});
  RigSequence unknown_token = rig.admit({kVocabSize});
  EXPECT_TRUE(is_error(rig.step({{unknown_token, 1}}), Code::kInternal, {"vocabulary"}));
  RigSequence too_long = rig.admit(prompt(kContextTokens + 1));
  EXPECT_TRUE(is_error(rig.step({{too_long, kContextTokens + 1}}), Code::kInternal, {"context"}));
  RigSequence short_table = rig.admit(prompt(17));
  short_table.pages.pop_back();
  EXPECT_TRUE(is_error(rig.step({{short_table, 17}}), Code::kInternal, {"pages"}));
  RigSequence first = rig.admit(prompt(201));
  RigSequence second = rig.admit(prompt(200));
  EXPECT_TRUE(is_error(rig.step({{first, 201}, {second, 200}}), Code::kInternal, {"too many"}));
  EXPECT_TRUE(same_bits(rig.run({1, 2, 3}), expected));
}

TEST_P(CpuRunner, TheTableDescribesTheModelAndOutlivesTheCheckpoint) {
  spec.stop_tokens = {7, 9};
  const kvsafe_runner table = must(load_cpu_runner(open(), {1, Dtype::kBf16, 5}));
  EXPECT_EQ(table.model_id, must(open().model_id()));
  EXPECT_TRUE(std::string(table.arithmetic).starts_with("cpu/"));
  EXPECT_EQ(table.vocab_size, kVocabSize);
  EXPECT_EQ(table.context_tokens, kContextTokens);
  EXPECT_EQ(std::vector(table.stop_tokens, table.stop_tokens + table.stop_token_count),
            spec.stop_tokens);
  EXPECT_EQ(table.layout->plane_count, 2 * spec.layer_count);
  EXPECT_EQ(table.layout->page_tokens, 5);
  EXPECT_EQ(table.layout->planes[0].dtype, KVSAFE_DTYPE_BF16);
  EXPECT_EQ(table.layout->planes[0].base, nullptr);
  table.release(table.context);
}

TEST_P(CpuRunner, ProgressRisesToTheSizeOfTheWeights) {
  spec.tied_output = true;
  const Checkpoint checkpoint = open();
  std::vector<uint64_t> reports;
  const auto progress = [&](uint64_t done_bytes, uint64_t total_bytes) {
    EXPECT_EQ(total_bytes, checkpoint.size_bytes());
    reports.push_back(done_bytes);
  };
  const CpuRig rig(checkpoint, {.progress = progress});
  ASSERT_GT(reports.size(), 2);
  EXPECT_TRUE(std::ranges::is_sorted(reports));
  EXPECT_EQ(reports.back(), checkpoint.size_bytes());
}

TEST_P(CpuRunner, RefusesBadOptionsAndAFileThatShrank) {
  const Checkpoint checkpoint = open();
  const auto load = [&](const RunnerOptions& options) {
    return load_cpu_runner(checkpoint, options);
  };
  EXPECT_TRUE(is_error(load({.threads = 0}), Code::kInvalidArgument, {"threads is 0"}));
  EXPECT_TRUE(is_error(load({.threads = 1025}), Code::kInvalidArgument, {"1025", "1024"}));
  EXPECT_TRUE(is_error(load({.kv_dtype = Dtype::kU8}), Code::kInvalidArgument, {"u8"}));
  EXPECT_TRUE(is_error(load({.page_tokens = 0}), Code::kInvalidArgument, {"page_tokens"}));
  std::filesystem::resize_file(folder + "/model.safetensors", 10000);
  EXPECT_TRUE(is_error(load({.threads = 3}), Code::kCheckpoint, {"model.safetensors"}));
}

}  // namespace
}  // namespace kvsafe
