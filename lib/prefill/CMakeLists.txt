kvsafe_layer(prefill
  SOURCES prefill_scheduler.cc
  USES kvsafe_serving)
