#include <sys/stat.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <tuple>

#include "model/checkpoint.h"
#include "model/config.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/matchers.h"
#include "tests/support/temp_dir.h"

namespace kvsafe {
namespace {

namespace fs = std::filesystem;
using Family = CheckpointSpec::Family;

class BadCheckpoint : public testing::Test {
 protected:
  BadCheckpoint() { files.write(dir.path()); }

  Result<Checkpoint> open() const { return Checkpoint::open(dir.path()); }
  Result<Checkpoint> rewrite_and_open() const {
    files.write(dir.path());
    return open();
  }
  Result<Checkpoint> open_with_file(std::string_view name, std::string_view contents) const {
    dir.write(name, contents);
    return open();
  }
  Result<Checkpoint> open_with_header(const std::string& header, size_t data_bytes) const {
    return open_with_file("model.safetensors",
                          safetensors_bytes(header, std::string(data_bytes, '\0')));
  }
  Result<Checkpoint> open_with_field(const std::string& name, const std::string& value) const {
    CheckpointFiles changed = files;
    changed.config[name] = value;
    changed.write(dir.path());
    return open();
  }

  const TempDir dir;
  const std::string weights = dir.path("model.safetensors");
  CheckpointFiles files = random_checkpoint({.layer_count = 1});
};

TEST_F(BadCheckpoint, WhatIsMissingIsNamed) {
  EXPECT_TRUE(is_error(Checkpoint::open(dir.path("nowhere")), Code::kIo, {"nowhere"}));
  EXPECT_TRUE(is_error(Checkpoint::open(""), Code::kIo, {"model folder"}));
  EXPECT_TRUE(is_error(Checkpoint::open(weights), Code::kIo, {"not a folder"}));
  fs::create_symlink("gone", dir.path("generation_config.json"));
  EXPECT_TRUE(is_error(open(), Code::kIo, {"generation_config.json"}));
  fs::remove(dir.path("generation_config.json"));
  fs::remove(weights);
  EXPECT_TRUE(is_error(open(), Code::kIo, {"no model.safetensors"}));
  fs::remove(dir.path("config.json"));
  EXPECT_TRUE(is_error(open(), Code::kIo, {"config.json"}));
}

TEST_F(BadCheckpoint, AFolderOfAnotherKindSaysWhatToDo) {
  fs::remove(dir.path("config.json"));
  for (const auto& [file, advice] : {std::pair{"snapshots", "a folder in its snapshots"},
                                     {"adapter_config.json", "merge"},
                                     {"params.json", "Hugging Face version"}}) {
    EXPECT_TRUE(is_error(open_with_file(file, "{}"), Code::kIo, {"config.json", advice}));
    EXPECT_TRUE(is_error(read_config_json(dir.path()).and_then(CheckpointOutline::read), Code::kIo,
                         {advice}));
    fs::remove(dir.path(file));
  }
  EXPECT_TRUE(is_error(open_with_field("model_type", R"("chatglm")"), Code::kUnsupported, {"-hf"}));
}

TEST_F(BadCheckpoint, ATensorThatWouldChangeTheLogitsIsNeverIgnored) {
  files.tensors["score.weight"] = {{1}, Dtype::kF32, {0}};
  files.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {{1}, Dtype::kF32, {0}};
  EXPECT_TRUE(is_ok(rewrite_and_open()));
  for (const char* name : {"layers.0.self_attn.q_norm.weight", "norm.bias", "lm_head.bias"}) {
    files.tensors[name] = {{1}, Dtype::kF32, {0}};
    EXPECT_TRUE(is_error(rewrite_and_open(), Code::kCheckpoint, {name}));
    files.tensors.erase(name);
  }
}

TEST_F(BadCheckpoint, AFifoIsRefusedWithoutWaiting) {
  for (const std::string& path : {weights, dir.path("config.json")}) {
    fs::remove(path);
    ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
    EXPECT_TRUE(is_error(open(), Code::kIo, {path, "not a regular file"}));
  }
}

TEST_F(BadCheckpoint, AnLfsPointerSaysHowToFetchIt) {
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\nsize 9\n";
  EXPECT_TRUE(
      is_error(open_with_file("model.safetensors", pointer), Code::kCheckpoint, {"git lfs pull"}));
  fs::remove(weights);
  files.shard_count = 2;
  files.write(dir.path());
  EXPECT_TRUE(is_error(open_with_file("model-00002-of-00002.safetensors", pointer),
                       Code::kCheckpoint, {"model-00002", "git lfs pull"}));
}

TEST_F(BadCheckpoint, PickledWeightsSayHowToReplaceThem) {
  fs::remove(weights);
  for (const char* name : {"pytorch_model.bin.index.json", "pytorch_model.bin"}) {
    EXPECT_TRUE(is_error(open_with_file(name, ""), Code::kUnsupported,
                         {name, "safetensors", "save_pretrained"}));
  }
}

TEST_F(BadCheckpoint, HostileJsonIsRefused) {
  const auto refused = [&](const std::string& text, std::string_view words) {
    return is_error(open_with_file("config.json", text), Code::kCheckpoint, {"config.json", words});
  };
  EXPECT_TRUE(refused("", "is empty"));
  EXPECT_TRUE(refused("{\r\n  \"a\": 1,\r\n}\r\n", "on line 3"));
  EXPECT_TRUE(refused("{\"a\n\": 1}", "on line 1"));
  EXPECT_TRUE(refused(R"({"a": 1e999})", "not valid JSON"));
  EXPECT_TRUE(refused("{\"a\": \"\xFF\"}", "at byte 8"));
  EXPECT_TRUE(refused("[]", "not a JSON object"));
  EXPECT_TRUE(refused("{}", "model_type is missing"));
  EXPECT_TRUE(refused(std::string(1'000'000, '['), "64 deep"));
  fs::resize_file(dir.path("config.json"), uint64_t{1} << 30);
  EXPECT_TRUE(is_error(open(), Code::kCheckpoint, {"1073741824 bytes", "limit"}));
}

TEST_F(BadCheckpoint, AHeaderOfMillionsOfValuesIsRefused) {
  std::string header = R"({"a": [0)";
  for (int i = 0; i < 1 << 22; ++i) header += ",0";
  EXPECT_TRUE(is_error(open_with_header(header + "]}", 0), Code::kCheckpoint, {"4194304 values"}));
}

TEST_F(BadCheckpoint, FeaturesThatAFamilyLacksAreRefusedByName) {
  using enum Family;
  const struct {
    std::string name;
    std::string value;
    std::set<Family> except = {};  // Those that have the feature, or no part that it would change.
  } features[] = {
      {"model_type", R"("mamba")"},
      {"architectures", R"(["LlamaForSequenceClassification"])"},
      {"architectures", R"([""])"},
      {"auto_map", R"({"AutoModelForCausalLM": "custom.Model"})"},
      {"quantization_config", R"({"quant_method": "awq"})"},
      {"is_causal", "false"},
      {"add_cross_attention", "true"},
      {"pruned_heads", R"({"0": [1]})"},
      {"attention_chunk_size", "8"},
      {"dual_chunk_attention_config", R"({"chunk_size": 8})"},
      {"interleaved_sliding_window", "[null, 8]"},
      {"sliding_window_pattern", "2"},
      {"attn_logit_softcapping", "50.0"},
      {"final_logit_softcapping", "30.0"},
      {"use_mrope", "true"},
      {"transformers_weights", R"("other.safetensors")"},
      {"layer_types", R"(["linear_attention"])"},
      {"layer_types", R"(["sliding_attention"])", {kMistral, kQwen2, kQwen3}},
      {"sliding_window", "16", {kMistral, kQwen2, kQwen3}},
      {"hidden_act", R"("gelu")", {kGpt2}},
      {"attention_bias", "true", {kGpt2, kLlama, kQwen2, kQwen3, kGlm, kGlm4}},
      {"mlp_bias", "true", {kGpt2, kLlama}},
      {"rope_interleaved", "true", {kGpt2, kGlm, kGlm4}},
      {"rope_traditional", "true", {kGpt2, kGlm, kGlm4}},
      {"rope_interleaved", "false", {kGpt2, kLlama, kMistral, kQwen2, kQwen3}},
      {"rope_traditional", "false", {kGpt2, kLlama, kMistral, kQwen2, kQwen3}},
      {"partial_rotary_factor", "0.5", {kGpt2, kGlm, kGlm4}},
      {"rope_parameters", R"({"partial_rotary_factor": 0.25})", {kGpt2, kGlm, kGlm4}},
      {"rope_scaling", R"({"type": "dynamic", "factor": 2})", {kGpt2}},
      {"rope_scaling", R"({"rope_type": "default", "mrope_section": [2, 2, 3]})", {kGpt2}},
      {"rope_parameters", R"({"rope_type": "yarn", "factor": 2})", {kGpt2}},
      {"rope_parameters", R"({"full_attention": {"rope_theta": 5}})", {kGpt2}}};
  for (const Family family : CheckpointSpec::kFamilies) {
    files = random_checkpoint({.family = family, .layer_count = 1});
    ASSERT_TRUE(is_ok(rewrite_and_open()));
    files.tensors.clear();  // The config is refused before they are read.
    for (const auto& [name, value, except] : features) {
      if (except.contains(family)) continue;
      EXPECT_TRUE(is_error(open_with_field(name, value), Code::kUnsupported, {name}))
          << model_type_of(family) << " with " << value;
    }
  }
}

TEST_F(BadCheckpoint, TheOldSpellingOfRopeCannotHideAFieldOfTheNew) {
  for (const auto& [name, value] :
       {std::pair{"rope_theta", "1e6"}, {"partial_rotary_factor", "1"}}) {
    files = random_checkpoint({.family = Family::kGlm, .layer_count = 1});
    files.config.erase(name);
    files.config["rope_parameters"] = fmt::format(R"({{"{}": {}}})", name, value);
    files.config["rope_scaling"] = R"({"type": "linear", "factor": 2})";
    EXPECT_TRUE(is_error(rewrite_and_open(), Code::kUnsupported, {name, "rope_scaling hides"}));
    EXPECT_TRUE(is_ok(open_with_field(name, value)));
  }
}

TEST_F(BadCheckpoint, SenselessWindowsAndPartsOfAHeadAreNamed) {
  for (const auto& [family, name, value] :
       {std::tuple{Family::kMistral, "sliding_window", "0"},
        {Family::kMistral, "sliding_window", "[8]"},
        {Family::kMistral, "layer_types", R"(["full_attention", "full_attention"])"},
        {Family::kQwen2, "layer_types", R"(["sliding_attention"])"},
        {Family::kQwen2, "use_sliding_window", "1"},
        {Family::kQwen3, "max_window_layers", "-1"},
        {Family::kGlm, "partial_rotary_factor", "1.5"},
        {Family::kGlm4, "partial_rotary_factor", "0.01"}}) {
    files = random_checkpoint({.family = family, .layer_count = 1});
    EXPECT_TRUE(is_error(open_with_field(name, value), Code::kCheckpoint, {name})) << value;
  }
}

TEST_F(BadCheckpoint, SenselessFieldsAreNamed) {
  for (const auto& [name, value] : std::vector<std::pair<std::string, std::string>>{
           {"vocab_size", "-1"},
           {"vocab_size", R"("101")"},
           {"hidden_size", "60.5"},
           {"hidden_size", "4294967356"},  // 2^32 + 60
           {"max_position_embeddings", "18446744073709551615"},
           {"num_hidden_layers", "1000000000"},
           {"num_attention_heads", "0"},
           {"num_key_value_heads", "4"},
           {"head_dim", "7"},
           {"rms_norm_eps", "1e300"},
           {"rope_theta", "0"},
           {"rope_scaling", R"("linear")"},
           {"rope_scaling", R"({"type": "linear"})"},
           {"rope_scaling", R"({"type": "linear", "factor": 2e-38})"},
           {"attention_bias", "1"},
           {"eos_token_id", "[[2]]"}}) {
    EXPECT_TRUE(is_error(open_with_field(name, value), Code::kCheckpoint, {name})) << value;
  }
  files = random_checkpoint({Family::kGpt2});
  EXPECT_TRUE(is_error(open_with_field("n_head", "7"), Code::kCheckpoint, {"n_head", "60"}));
}

TEST_F(BadCheckpoint, EveryNeededTensorIsChecked) {
  const CheckpointFiles whole = files;
  for (const auto& [name, tensor] : whole.tensors) {
    files = whole;
    files.tensors.erase(name);
    const std::string bare = name.starts_with("model.") ? name.substr(6) : name;
    EXPECT_TRUE(is_error(rewrite_and_open(), Code::kCheckpoint, {"lacks", bare}));
  }
  files = whole;
  auto& up = files.tensors.at("model.layers.0.mlp.up_proj.weight");
  up.shape = {60, 77};
  EXPECT_TRUE(is_error(rewrite_and_open(), Code::kCheckpoint, {"up_proj", "[60, 77]", "[77, 60]"}));
  up.dtype = Dtype::kU8;
  EXPECT_TRUE(is_error(rewrite_and_open(), Code::kUnsupported, {"up_proj", "U8"}));
  files = whole;
  files.tensors["norm.weight"] = files.tensors.at("model.norm.weight");
  EXPECT_TRUE(is_error(rewrite_and_open(), Code::kCheckpoint, {"norm.weight", "both"}));
}

TEST_F(BadCheckpoint, TruncationAnywhereIsCalledThat) {
  const uint64_t size = fs::file_size(weights);
  for (const uint64_t left : std::vector<uint64_t>{size - 1, size / 2, 100, 8, 7, 0}) {
    fs::resize_file(weights, left);
    EXPECT_TRUE(is_error(open(), Code::kCheckpoint, {"truncated", std::to_string(left)}));
  }
}

TEST_F(BadCheckpoint, ALyingHeaderIsRefused) {
  const auto entry = [](std::string_view shape, std::string_view offsets) {
    return fmt::format(R"({{"dtype": "F32", "shape": [{}], "data_offsets": [{}]}})", shape,
                       offsets);
  };
  const auto refused = [&](const std::string& entries, std::string_view words) {
    return is_error(open_with_header(R"({"a": )" + entries + "}", 8), Code::kCheckpoint, {words});
  };
  EXPECT_TRUE(refused("3", "a.dtype"));
  EXPECT_TRUE(refused(entry("3", "0, 8"), "a.shape"));
  EXPECT_TRUE(refused(entry("-2, -1", "0, 8"), "a.shape[0]"));
  EXPECT_TRUE(refused(entry("4611686018427387906", "0, 8"), "a.shape"));  // Times 4 wraps to 8.
  EXPECT_TRUE(refused(entry("2", "8, 0"), "a.data_offsets[1]"));
  EXPECT_TRUE(refused(entry("2", "0"), "a.data_offsets[1]"));
  EXPECT_TRUE(refused(entry("1099511627776", "0, 4398046511104"), "truncated"));
  EXPECT_TRUE(refused(entry("1", "0, 4"), "too long"));
  EXPECT_TRUE(refused(entry("1", "4, 8"), "gap"));
  EXPECT_TRUE(refused(entry("2", "0, 8") + R"(, "b": )" + entry("2", "0, 8"), "overlap"));
  EXPECT_TRUE(is_error(open_with_file("model.safetensors", std::string(16, '\xFF')),
                       Code::kCheckpoint, {"18446744073709551615", "limit"}));
}

TEST_F(BadCheckpoint, AnyDamagedByteOfTheHeaderIsAnErrorOrHarmless) {
  files = random_checkpoint({.vocab_size = 3, .layer_count = 1, .hidden_size = 2, .mlp_size = 2});
  const std::string id = must(must(rewrite_and_open()).model_id());
  const std::string whole = (std::ostringstream() << std::ifstream(weights).rdbuf()).str();
  const size_t header_end = whole.find("]}}") + 3;
  for (size_t at = 0; at < header_end; ++at) {
    std::string damaged = whole;
    damaged[at] ^= 1;
    if (const auto checkpoint = open_with_file("model.safetensors", damaged)) {
      EXPECT_EQ(must(checkpoint->model_id()), id) << at;
    }
  }
}

TEST_F(BadCheckpoint, AnIndexCannotLeaveItsFolderOrLie) {
  fs::rename(weights, dir.path("shard"));
  const auto open_with_shard = [&](std::string_view tensor, std::string_view shard) {
    return open_with_file("model.safetensors.index.json",
                          fmt::format(R"({{"weight_map": {{"{}": "{}"}}}})", tensor, shard));
  };
  for (const std::string& shard :
       std::vector<std::string>{"../shard", dir.path("shard"), "..", "", "shard\\u0000"}) {
    EXPECT_TRUE(is_error(open_with_shard("a", shard), Code::kCheckpoint, {"same folder"})) << shard;
  }
  EXPECT_TRUE(
      is_error(open_with_shard("a", "absent"), Code::kIo, {"absent", "finish the download"}));
  EXPECT_TRUE(is_error(open_with_shard("a", "shard"), Code::kCheckpoint, {"has this tensor"}));
}

TEST_F(BadCheckpoint, AFileThatChangesAfterOpeningFailsItsReads) {
  const Checkpoint checkpoint = must(open());
  const Weight& norm = checkpoint.description().final_norm.scale;
  Bytes out(norm.columns * sizeof(float));
  ASSERT_TRUE(is_ok(checkpoint.read(norm, 0, 1, out)));

  fs::last_write_time(weights, fs::last_write_time(weights) + std::chrono::seconds(2));
  EXPECT_TRUE(is_error(checkpoint.read(norm, 0, 1, out), Code::kCheckpoint, {"changed"}));
  EXPECT_TRUE(is_error(checkpoint.model_id(), Code::kCheckpoint, {"changed"}));
  fs::resize_file(weights, 10);
  EXPECT_TRUE(is_error(checkpoint.read(norm, 0, 1, out), Code::kCheckpoint, {"changed"}));
}

}  // namespace
}  // namespace kvsafe
