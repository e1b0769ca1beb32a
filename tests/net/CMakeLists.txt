kvsafe_test(net
  SOURCES config_test.cc connection_test.cc event_loop_test.cc handshake_test.cc
  USES kvsafe_net OpenSSL::SSL)
target_link_options(net_test PRIVATE LINKER:--wrap=accept4)
