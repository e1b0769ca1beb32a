#include "abi/handles.h"

using namespace kvsafe;
using namespace kvsafe::abi;

kvsafe_code kvsafe_tokenizer_create(const char* model_path, kvsafe_tokenizer* tokenizer,
                                    kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto path, read_required_string(model_path, kMaxPathBytes, "model_path"));
    KVSAFE_ASSIGN(auto opened, Tokenizer::open(path));
    return publish(tokenizer, std::move(opened));
  });
}

kvsafe_code kvsafe_tokenizer_encode(kvsafe_tokenizer tokenizer, const char* text, size_t text_size,
                                    uint32_t flags, uint32_t* tokens, size_t capacity,
                                    size_t* count, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(tokenizer));
    KVSAFE_ASSIGN(const auto given, read_text(text, text_size, "text"));
    KVSAFE_TRY(check_flags(flags, KVSAFE_ENCODE_BARE | KVSAFE_ENCODE_LITERAL));
    KVSAFE_ASSIGN(const std::vector<Token> encoded,
                  found->encode(given, {.add_template = (flags & KVSAFE_ENCODE_BARE) == 0,
                                        .match_special = (flags & KVSAFE_ENCODE_LITERAL) == 0}));
    return write_array(encoded, tokens, capacity, count);
  });
}

kvsafe_code kvsafe_tokenizer_decode(kvsafe_tokenizer tokenizer, const uint32_t* tokens,
                                    size_t token_count, char* text, size_t capacity, size_t* size,
                                    kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(tokenizer));
    KVSAFE_ASSIGN(const auto given, read_array(tokens, token_count, kMaxContextTokens, "tokens"));
    TextStream stream(found);
    std::string decoded;
    for (const Token token : given) decoded += stream.push(token);
    decoded += stream.finish();
    return write_array(decoded, text, capacity, size);
  });
}

kvsafe_code kvsafe_tokenizer_release(kvsafe_tokenizer tokenizer, kvsafe_error* error) {
  return release(tokenizer, error);
}
