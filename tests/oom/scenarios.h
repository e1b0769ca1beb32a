#pragma once

#include <span>
#include <string>

#include "tests/oom/trial.h"

namespace kvsafe::oom {

std::span<const Scenario> kv_scenarios();
std::span<const Scenario> serving_scenarios();

// The scenarios' working folder holds a cluster key, and a small checkpoint with a tokenizer.
inline constexpr const char* kKeyFile = "a-key-for-the-cluster";
inline constexpr const char* kModelFolder = "a-folder-for-the-model";
void write_model();

// Numeric addresses only: a resolver that is short of memory might ask a name server.
inline constexpr kvsafe_network_config kDialling{
    .struct_size = sizeof kDialling, .key_file = kKeyFile, .peer_timeout_ms = 2 * kPatienceMs};
inline constexpr kvsafe_network_config kListening{.struct_size = sizeof kListening,
                                                  .key_file = kKeyFile,
                                                  .listen_address = "127.0.0.1:0",
                                                  .peer_timeout_ms = 2 * kPatienceMs};

// Any sink will do to make the library format its lines.
inline void discard_log(void* /*context*/, uint32_t /*level*/, const char* /*message*/) {}

}  // namespace kvsafe::oom
