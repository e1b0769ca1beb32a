kvsafe_layer(net
  SOURCES address.cc cluster_key.cc connection.cc dial.cc event_loop.cc framing.cc listener.cc
    resolver.cc socket.cc tls_context.cc tls_network.cc tls_stream.cc
  USES kvsafe_base
  PRIVATE OpenSSL::SSL)
target_include_directories(kvsafe_net SYSTEM PRIVATE ${KVSAFE_ASIO_INCLUDE_DIR})
# Asio's public symbols could bind to a host's other version. Its fences add nothing where one
# thread runs every handler, and ThreadSanitizer cannot compile them.
target_compile_definitions(kvsafe_net PRIVATE
  ASIO_DISABLE_VISIBILITY ASIO_DISABLE_FENCED_BLOCK ASIO_NO_DEPRECATED)
