// Runs a target without libFuzzer: on its seeds, and then on each file given.

#include "tests/fuzz/target.h"

using namespace kvsafe;

// NOLINTNEXTLINE(bugprone-exception-escape): an exception is a finding, and ends the program.
int main(int argc, char** argv) {
  const fuzz::Inputs seeds = fuzz::seeds();
  fuzz::require(!seeds.empty(), "a target has seeds");
  fuzz::is_patient = true;
  for (size_t index = 0; index < seeds.size(); ++index) {
    fmt::print(stderr, "seed {}\n", index);
    fuzz::require(fuzz::run(seeds[index]), "a seed gets all the way through");
  }
  fuzz::is_patient = false;
  for (const char* path : std::span(argv, argc).subspan(1)) {
    fmt::print(stderr, "{}\n", path);
    fuzz::run(fuzz::read_file(path));
  }
}
