/* A host that exits with a node running, and whose shared library made a handle before main().
 *
 * Usage: exit_test LIBRARY MODEL_FOLDER KEY_FILE */

#include <stdlib.h>

#include "guest.h"

extern kvsafe_queue early_queue;

static void submit(void* context, const kvsafe_step* step) {
  (void)context;
  CALL(kvsafe_step_complete, step->id, NULL);
}

static void release(void* context) {
  (void)context;
  check(0, "the host's runner is not called at exit");
}

int main(int argc, char** argv) {
  read_arguments(argc, argv);
  check(early_queue.id != 0, "a handle was made before main()");
  load_guest(RTLD_LOCAL);

  const kvsafe_plane plane = {sizeof plane, .dtype = KVSAFE_DTYPE_F32, .head_size = 1};
  const kvsafe_layout layout = {sizeof layout, &plane, 1, sizeof plane};
  const kvsafe_runner runner = {sizeof runner,     .model_id = "m",      .layout = &layout,
                                .vocab_size = 2,   .context_tokens = 16, .submit = submit,
                                .release = release};
  const kvsafe_node_config config = {sizeof config, .runner = &runner, .event_queue = early_queue};
  kvsafe_node node;
  CALL(kvsafe_node_create, &config, &node);
  return EXIT_SUCCESS;
}
