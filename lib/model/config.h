#pragma once

#include <string>

#include "base/dtype.h"
#include "base/result.h"
#include "model/description.h"
#include "model/json.h"

namespace kvsafe {

struct Family;

// `path` is a config.json, or its folder.
Result<Json> read_config_json(const std::string& path);

// A config.json, and the model that it describes, with an output head of its own.
struct ModelConfig {
  static Result<ModelConfig> read(Json json);
  // Gives the model those of the file, and of a generation_config.json in `folder`.
  Status read_stop_tokens(const std::string& folder);

  Json json;
  const Family* family;
  ModelDescription model;
  bool tied;
};

// What config.json alone says of a checkpoint: enough to size it. It trusts the file on what only
// the weights can tell: their type, and whether the output is tied.
struct CheckpointOutline {
  // It refuses what Checkpoint::open() would refuse in the file.
  static Result<CheckpointOutline> read(const Json& json);

  ModelDescription description;
  Dtype weight_dtype = Dtype::kF32;
};

}  // namespace kvsafe
