#pragma once

#include <fmt/format.h>

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/tokenizer.h"
#include "tests/support/temp_dir.h"

namespace kvsafe {

// A pre-tokenizer's step. Llama 3 groups digits with "{1,3}", and Qwen2 with nothing.
inline std::string split_step(const std::string& digits) {
  return R"({"type": "Split", "behavior": "Isolated", "invert": false, "pattern": {"Regex": ")"
         R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N})" +
         digits + R"(| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}})";
}

inline std::string sequence_of(const std::vector<std::string>& steps) {
  return fmt::format(R"({{"type": "Sequence", "pretokenizers": [{}]}})", fmt::join(steps, ", "));
}

// A small tokenizer.json. Each byte's id is its value. The merges' results follow from 256, then
// the words, then the added tokens.
struct TokenizerFile {
  std::vector<std::pair<std::string, std::string>> merges;
  std::vector<std::string> words;
  std::string missing_bytes;
  bool merges_as_strings = false;
  bool fallback_bytes = false;  // Spell bytes as "<0x0A>".

  // Each value is JSON.
  std::map<std::string, std::string> model = {{"type", R"("BPE")"}};
  std::map<std::string, std::string> fields = {
      {"pre_tokenizer", R"({"type": "ByteLevel", "add_prefix_space": false})"},
      {"decoder", R"({"type": "ByteLevel"})"}};

  Result<std::shared_ptr<const Tokenizer>> open() const {
    const TempDir dir;
    dir.write("tokenizer.json", json());
    return Tokenizer::open(dir.path());
  }

  std::string json() const {
    std::map<std::string, std::string> vocab;
    Token id = 0;
    for (int stand_in = 256; id < 256; ++id) {
      const bool printable = (id >= 33 && id <= 126) || (id >= 161 && id != 173);
      const std::string key = fallback_bytes
                                  ? fmt::format("<0x{:02X}>", id)
                                  : fmt::format("\\u{:04x}", printable ? id : stand_in++);
      if (missing_bytes.find(static_cast<char>(id)) == std::string::npos) {
        vocab[key] = std::to_string(id);
      }
    }
    std::vector<std::string> pairs;
    for (const auto& [left, right] : merges) {
      vocab[left + right] = std::to_string(id++);
      pairs.push_back(merges_as_strings ? fmt::format(R"("{} {}")", left, right)
                                        : fmt::format(R"(["{}", "{}"])", left, right));
    }
    for (const std::string& word : words) vocab[word] = std::to_string(id++);

    TokenizerFile whole = *this;
    whole.model.emplace("vocab", object(vocab));
    whole.model.emplace("merges", fmt::format("[{}]", fmt::join(pairs, ", ")));
    whole.fields.emplace("model", object(whole.model));
    return object(whole.fields);
  }

 private:
  static std::string object(const std::map<std::string, std::string>& members) {
    std::string text;
    for (const auto& [key, value] : members) {
      text += fmt::format(R"({}"{}": {})", text.empty() ? "" : ", ", key, value);
    }
    return "{" + text + "}";
  }
};

// SentencePiece's kind, with Llama 2's normalizer. From 256 it has "ab", "▁ab", "▁▁", "▁", "a", "b"
// and "<unk>".
inline TokenizerFile like_llama2() {
  return {.merges = {{"a", "b"}, {"▁", "ab"}, {"▁", "▁"}},
          .words = {"▁", "a", "b", "<unk>"},
          .fallback_bytes = true,
          .model = {{"byte_fallback", "true"}, {"unk_token", R"("<unk>")"}, {"fuse_unk", "true"}},
          .fields = {{"normalizer", R"({"type": "Sequence", "normalizers": [
                          {"type": "Prepend", "prepend": "▁"},
                          {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})"},
                     {"decoder", R"({"type": "Sequence", "decoders": [
                          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                          {"type": "ByteFallback"}, {"type": "Fuse"},
                          {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})"}}};
}

// The same with a Metaspace step instead, which has these members.
inline TokenizerFile with_metaspace(const std::string& members) {
  TokenizerFile file = like_llama2();
  file.fields.erase("normalizer");
  file.fields["pre_tokenizer"] = R"({"type": "Metaspace", "replacement": "▁", )" + members + "}";
  return file;
}

// The same as transformers 5 converts it, with a pattern for the pieces that stay whole.
inline TokenizerFile with_whole_pieces(const std::string& pattern) {
  TokenizerFile file = with_metaspace(R"("split": false)");
  file.fields["normalizer"] = R"({"type": "Sequence", "normalizers": [
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
      {"type": "Replace", "pattern": {"Regex": "\\A▁"}, "content": "▁▁"}]})";
  file.fields["pre_tokenizer"] = sequence_of(
      {file.fields["pre_tokenizer"],
       R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")" + pattern + R"("}})"});
  return file;
}

}  // namespace kvsafe
