kvsafe_layer(machine
  SOURCES machine.cc metrics.cc
  USES kvsafe_decode kvsafe_prefill)

kvsafe_layer(node
  SOURCES endpoint.cc event_queue.cc host_noticeboard.cc host_preflight.cc host_recipient.cc
    inbox.cc node.cc operation.cc plan.cc shell.cc
  USES kvsafe_carrier kvsafe_machine kvsafe_model kvsafe_runner)
