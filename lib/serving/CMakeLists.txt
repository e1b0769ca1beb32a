kvsafe_layer(serving
  SOURCES batcher.cc messages.cc waiting_line.cc
  USES kvsafe_transfer)
kvsafe_schema(kvsafe_serving wire)
