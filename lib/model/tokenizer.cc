#include "model/tokenizer.h"

#include <unordered_map>
#include <utility>

#include "base/utf8.h"
#include "model/added_tokens.h"
#include "model/bpe.h"
#include "model/decoder.h"
#include "model/file.h"
#include "model/json.h"
#include "model/normalizer.h"
#include "model/pre_tokenizer.h"
#include "model/unicode.h"
#include "model/vocabulary.h"

namespace kvsafe {
namespace {

constexpr uint64_t kMaxFileBytes = 64 << 20;
constexpr size_t kMaxSequenceSteps = 64;
constexpr size_t kMaxTemplateTokens = 1024;

// The tokens that go around a prompt.
struct Template {
  std::vector<Token> before;
  std::vector<Token> after;
};

Result<Json> read_tokenizer_file(const std::string& folder) {
  KVSAFE_TRY(check_folder(folder));
  const std::string path = folder + "/tokenizer.json";
  for (const char* other : {"tokenizer.model", "vocab.json"}) {
    if (!path_exists(path) && path_exists(folder + "/" + other)) {
      return fail(Code::kIo,
                  "{} has {} but no tokenizer.json; write one with transformers: "
                  "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
                  folder, other);
    }
  }
  if (!path_exists(path) && path_exists(folder + "/tekken.json")) {
    return fail(Code::kIo,
                "{} has tekken.json but no tokenizer.json; copy one from a model with the same "
                "vocabulary, or tokenize with mistral-common and pass token ids",
                folder);
  }
  return Json::read(path, kMaxFileBytes);
}

Result<Json> read_tokenizer_config(const std::string& folder) {
  const std::string path = folder + "/tokenizer_config.json";
  return path_exists(path) ? Json::read(path, kMaxFileBytes) : Json::parse("{}", path);
}

// A stage of the pipeline is absent, one step, or a Sequence with its steps under `list_key`.
Status append_steps(const Json& stage, std::string_view list_key, std::vector<Json>& steps) {
  if (stage.is_null()) return {};
  KVSAFE_ASSIGN(const std::string_view type, stage["type"].text());
  if (type != "Sequence") {
    steps.push_back(stage);
    if (steps.size() <= kMaxSequenceSteps) return {};
    return stage.unsupported(fmt::format("a Sequence may have {} steps", kMaxSequenceSteps));
  }
  const Json list = stage[list_key];
  KVSAFE_ASSIGN(const size_t count, list.length());
  for (size_t i = 0; i < count; ++i) KVSAFE_TRY(append_steps(list[i], list_key, steps));
  return {};
}

Result<std::vector<Json>> steps_of(const Json& stage, std::string_view list_key) {
  std::vector<Json> steps;
  KVSAFE_TRY(append_steps(stage, list_key, steps));
  return steps;
}

bool has_type(const Json& step, std::string_view type) { return step["type"].text() == type; }

Result<Template> parse_template(const Json& step) {
  const Json pieces = step["single"];
  KVSAFE_ASSIGN(const size_t count, pieces.length());
  Template result;
  size_t text_count = 0;
  for (size_t i = 0; i < count; ++i) {
    if (pieces[i]["Sequence"]["id"].text() == "A") {
      ++text_count;
      continue;
    }
    KVSAFE_ASSIGN(const std::string_view name, pieces[i]["SpecialToken"]["id"].text());
    const Json ids = step["special_tokens"][name]["ids"];
    KVSAFE_ASSIGN(const size_t id_count, ids.length());
    if (result.before.size() + result.after.size() + id_count > kMaxTemplateTokens) {
      return pieces.unsupported(fmt::format("it may add {} tokens", kMaxTemplateTokens));
    }
    std::vector<Token>& side = text_count == 0 ? result.before : result.after;
    for (size_t j = 0; j < id_count; ++j) {
      KVSAFE_ASSIGN(side.emplace_back(), parse_token(ids[j]));
    }
  }
  if (text_count != 1) return pieces.unsupported("it must hold the text exactly once");
  return result;
}

Result<Template> parse_post_processor(const Json& post_processor) {
  KVSAFE_ASSIGN(auto steps, steps_of(post_processor, "processors"));
  // As a post-processor, ByteLevel changes only offsets.
  std::erase_if(steps, [](const Json& step) { return has_type(step, "ByteLevel"); });
  if (steps.empty()) return Template{};
  if (steps.size() > 1 || !has_type(steps[0], "TemplateProcessing")) {
    return steps.back()["type"].unsupported("it may have ByteLevel and one TemplateProcessing");
  }
  return parse_template(steps[0]);
}

std::unordered_map<Token, std::string> decoding_table(const Decoder& decoder,
                                                      const Vocabulary& vocabulary,
                                                      const std::vector<AddedToken>& added) {
  std::unordered_map<Token, std::string> table(vocabulary.size() + added.size());
  for (const auto& [spelling, token] : vocabulary) table[token] = decoder.bytes_of(spelling);
  for (const AddedToken& token : added) {
    table[token.id] = token.special ? "" : decoder.bytes_of(token.text);
  }
  return table;
}

AddedTokenFinder finder_of(std::vector<AddedToken> tokens, bool normalized) {
  std::erase_if(tokens, [&](const AddedToken& token) { return token.normalized != normalized; });
  return AddedTokenFinder(std::move(tokens));
}

}  // namespace

// In the order that text passes through them.
struct Tokenizer::Stages {
  AddedTokenFinder raw_tokens;
  Normalizer normalizer;
  AddedTokenFinder normalized_tokens;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  Template wrapping;
  std::unordered_map<Token, std::string> bytes;
};

Tokenizer::Tokenizer(std::unique_ptr<const Stages> stages) : stages_(std::move(stages)) {}
Tokenizer::~Tokenizer() = default;

Result<std::shared_ptr<const Tokenizer>> Tokenizer::open(const std::string& folder) {
  KVSAFE_ASSIGN(const Json file, read_tokenizer_file(folder));
  const Json model = file["model"];
  KVSAFE_TRY(Bpe::check_kind(model));

  auto stages = std::make_unique<Stages>();
  KVSAFE_ASSIGN(const auto splits, steps_of(file["pre_tokenizer"], "pretokenizers"));
  KVSAFE_ASSIGN(stages->pre_tokenizer, PreTokenizer::parse(file["pre_tokenizer"], splits));
  const Alphabet alphabet = stages->pre_tokenizer.alphabet();
  KVSAFE_ASSIGN(const auto rewrites, steps_of(file["normalizer"], "normalizers"));
  KVSAFE_ASSIGN(stages->normalizer, Normalizer::parse(rewrites, alphabet));
  KVSAFE_ASSIGN(stages->wrapping, parse_post_processor(file["post_processor"]));
  KVSAFE_ASSIGN(const auto decodings, steps_of(file["decoder"], "decoders"));
  KVSAFE_ASSIGN(const Decoder decoder, Decoder::parse(file["decoder"], decodings, alphabet));

  KVSAFE_ASSIGN(const Vocabulary vocabulary, parse_vocabulary(model["vocab"]));
  KVSAFE_ASSIGN(stages->bpe, Bpe::parse(model, vocabulary, alphabet));
  KVSAFE_ASSIGN(const Json config, read_tokenizer_config(folder));
  KVSAFE_ASSIGN(const auto added,
                parse_added_tokens(file["added_tokens"], config["added_tokens_decoder"], vocabulary,
                                   stages->normalizer));
  std::unordered_set<Token> special;
  for (const AddedToken& token : added) {
    if (token.special) special.insert(token.id);
  }
  stages->bpe.note_special(special, vocabulary);
  stages->raw_tokens = finder_of(added, false);
  stages->normalized_tokens = finder_of(added, true);
  stages->bytes = decoding_table(decoder, vocabulary, added);
  return std::make_shared<const Tokenizer>(std::move(stages));
}

Result<std::vector<Token>> Tokenizer::encode(std::string_view text, Options options) const {
  if (text.size() > kMaxTextBytes) {
    return fail(Code::kInvalidPrompt, "text of {} bytes exceeds the limit of {} bytes; shorten it",
                text.size(), kMaxTextBytes);
  }
  if (const size_t valid_bytes = utf8_valid_prefix(text).size(); valid_bytes < text.size()) {
    return fail(Code::kInvalidPrompt, "text is not valid UTF-8 at byte {}; convert it to UTF-8",
                valid_bytes);
  }

  const Stages& stages = *stages_;
  std::vector<Token> tokens;
  Bpe::Scratch scratch;
  const TextSink encode_word = [&](std::string_view word) {
    const size_t first = tokens.size();
    stages.bpe.encode(word, scratch, tokens);
    if (!options.match_special) stages.bpe.spell_out_special(tokens, first);
  };
  const char* prompt_start = nullptr;  // In the normalized text, if the prompt starts there.
  const TextSink encode_plain = [&](std::string_view plain) {
    stages.pre_tokenizer.split(plain, plain.data() == prompt_start, encode_word);
  };
  const TextSink encode_raw = [&](std::string_view raw) {
    std::string storage;
    const std::string_view normalized = stages.normalizer.apply(raw, storage);
    prompt_start = raw.data() == text.data() ? normalized.data() : nullptr;
    stages.normalized_tokens.split(normalized, options.match_special, tokens, encode_plain);
  };

  if (options.add_template) tokens = stages.wrapping.before;
  stages.raw_tokens.split(text, options.match_special, tokens, encode_raw);
  if (options.add_template) {
    tokens.insert(tokens.end(), stages.wrapping.after.begin(), stages.wrapping.after.end());
  }
  return tokens;
}

bool Tokenizer::contains(Token token) const { return stages_->bytes.contains(token); }

std::string_view Tokenizer::bytes_of(Token token) const {
  const auto found = stages_->bytes.find(token);
  return found == stages_->bytes.end() ? std::string_view() : found->second;
}

}  // namespace kvsafe
