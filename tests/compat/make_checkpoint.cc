// Writes a small random model into the folder that it is given, for tests that are not C++.

#include "tests/support/checkpoint_writer.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  kvsafe::write_checkpoint(argv[1]);
  return 0;
}
