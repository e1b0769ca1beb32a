#pragma once

#include <memory>
#include <vector>

#include "carrier/context.h"
#include "carrier/verbs_connectors.h"
#include "carrier/verbs_reader.h"
#include "transfer/carrier.h"

namespace kvsafe::verbs {

// What the links of one carrier share. It outlives them, and the tasks that they give the workers.
struct Fabric {
  CarrierContext context;
  Stack& stack;
  std::vector<Port> ports;
  Registry& registry;
  Quarantine& quarantine;
  Connectors& connectors;

  struct WorkingPorts {
    std::vector<const Port*> ports;
    std::vector<RailEnd> ends;
  };
  // Asks the devices again, since a port that comes back may have other addresses.
  Result<WorkingPorts> working_ports(PeerId peer, Role role) const;
};

Result<std::unique_ptr<Inlet>> open_inlet(Fabric& fabric, PeerId source,
                                          std::shared_ptr<Fuse> fuse);
Result<std::unique_ptr<Outlet>> open_outlet(Fabric& fabric, PeerId destination, ByteView request);

}  // namespace kvsafe::verbs
