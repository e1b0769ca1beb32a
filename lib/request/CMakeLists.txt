kvsafe_layer(request
  SOURCES admission.cc limits.cc prompt.cc report.cc
  USES kvsafe_base)
