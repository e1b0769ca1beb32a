kvsafe_layer(model
  SOURCES
    file.cc json.cc
    checkpoint.cc config.cc description.cc family.cc rope.cc safetensors.cc
    glm.cc gpt2.cc latent_cache.cc llama.cc mistral.cc qwen.cc
    added_tokens.cc bpe.cc decoder.cc literal_split.cc metaspace.cc normalizer.cc pre_tokenizer.cc
    text_stream.cc tokenizer.cc unicode.cc vocabulary.cc
  USES kvsafe_base
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::pcre2 PkgConfig::utf8proc)
