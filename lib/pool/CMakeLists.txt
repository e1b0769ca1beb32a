kvsafe_layer(pool
  SOURCES appender.cc arrival.cc cache_keeper.cc coverage.cc digester.cc footprint.cc format.cc
    group.cc holding.cc host_memory.cc intake.cc label.cc layout.cc lease.cc lineage.cc manifest.cc
    memory.cc offload_tier.cc page_set.cc page_table.cc picker.cc pool.cc prefix_cache.cc
    prefix_tree.cc probe.cc region.cc residents.cc seal.cc shards.cc shared_page.cc step_pin.cc
    uses.cc write_record.cc
  USES kvsafe_request
  PRIVATE kvsafe_kernels)
