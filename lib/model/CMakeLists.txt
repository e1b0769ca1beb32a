kvsafe_layer(model
  SOURCES checkpoint.cc description.cc family.cc file.cc gpt2.cc json.cc llama.cc rope.cc
    safetensors.cc
  USES kvsafe_base
  PRIVATE nlohmann_json::nlohmann_json)
