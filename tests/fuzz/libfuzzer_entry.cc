// What libFuzzer calls. `fuzz_NAME --export FOLDER` writes FOLDER/seeds/ and FOLDER/dictionary.

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/fuzz/target.h"

using namespace kvsafe;

namespace {

void write_file(const std::filesystem::path& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  fuzz::require((file << contents << std::flush).good(), "a file can be written", path.native());
}

void export_to(const std::filesystem::path& folder) {
  std::filesystem::create_directories(folder / "seeds");
  int number = 0;
  for (const std::string& seed : fuzz::seeds()) {
    write_file(folder / "seeds" / std::to_string(number++), seed);
  }
  std::string lines;
  for (const std::string& word : fuzz::dictionary()) {
    lines += '"';
    for (const char byte : word) lines += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    lines += "\"\n";
  }
  write_file(folder / "dictionary", lines);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer chooses these names.

extern "C" KVSAFE_API int LLVMFuzzerInitialize(int* argc, char*** argv) {
  if (*argc == 3 && std::string_view((*argv)[1]) == "--export") {
    export_to((*argv)[2]);
    std::exit(0);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  fuzz::run({data, size});
  return 0;
}

// NOLINTEND(readability-identifier-naming)
