package kvsafe

// #include <kvsafe.h>
import "C"

import "time"

// GenerateKey writes a new random cluster key, readable by its owner alone. It never overwrites.
func GenerateKey(path string) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_key_generate(c.string("path", path), c.err)
	})
}

// Network says how a node or an endpoint reaches its peers.
type Network struct {
	KeyFile       string // Required: from GenerateKey.
	ListenAddress string // HOST:PORT, where port 0 picks one. Default: only dial.
	Transport     string // "auto", the default, "tcp", "shm", "verbs" or "nccl".

	PeerTimeout     time.Duration // A peer that is silent for this long is dead. Default: 5 s.
	TransferTimeout time.Duration // A transfer that is stuck for this long fails. Default: 30 s.
	TransferThreads int

	// TrustedFabric says that no stranger can read or inject traffic between the peers. If both
	// say so, KV may cross between their hosts unencrypted.
	TrustedFabric bool

	RDMADevices      string // DEVICE[:PORT[:GID_INDEX]], with commas. Default: every active port.
	RDMATrafficClass int
	RDMAServiceLevel int
}

func (n *Network) raw(c *call) *C.kvsafe_network_config {
	if *n == (Network{}) {
		return nil
	}
	return structsToC(c, C.kvsafe_network_config{
		key_file:            c.string("KeyFile", n.KeyFile),
		listen_address:      c.string("ListenAddress", n.ListenAddress),
		transport:           c.string("Transport", n.Transport),
		peer_timeout_ms:     milliseconds("PeerTimeout", n.PeerTimeout),
		transfer_timeout_ms: milliseconds("TransferTimeout", n.TransferTimeout),
		trusted_fabric:      boolean(n.TrustedFabric),
		transfer_threads:    u32("TransferThreads", n.TransferThreads),
		rdma_devices:        c.string("RDMADevices", n.RDMADevices),
		rdma_traffic_class:  u32("RDMATrafficClass", n.RDMATrafficClass),
		rdma_service_level:  u32("RDMAServiceLevel", n.RDMAServiceLevel),
	})
}

// InspectNetwork lists what this machine offers for moving KV. It needs no key. A check that fails
// says how to mend it, and need not stop a node. It blocks a thread while it opens the devices.
func InspectNetwork(network Network) ([]Check, error) {
	return readChecks(func(c *call, to output[C.kvsafe_check]) C.kvsafe_code {
		return C.kvsafe_network_inspect(network.raw(c), to.first, to.room, C.sizeof_kvsafe_check,
			to.count, c.err)
	})
}
