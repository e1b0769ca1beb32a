package kvsafe_test

import (
	"io"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"kvsafe.invalid/kvsafe"
)

// watchedMemory counts how often it is freed. Touching it after that crashes.
func watchedMemory(size int) (*kvsafe.Memory, *atomic.Int64) {
	block := must(syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE,
		syscall.MAP_PRIVATE|syscall.MAP_ANON))
	frees := new(atomic.Int64)
	return must(kvsafe.WrapMemory(unsafe.Pointer(&block[0]), size, func() {
		check(syscall.Munmap(block))
		frees.Add(1)
	})), frees
}

func TestAdoptedMemoryOutlivesAllThatCanReachIt(t *testing.T) {
	leaksNothing(t)
	network := kvsafe.Network{KeyFile: newKey(t)}
	for last := 0; last < 6; last++ {
		memory, frees := watchedMemory(2 * planeBytes)
		pool := must(kvsafe.NewPool(adopting(memory)))
		lease := claimWritten(t, pool)
		holders := []io.Closer{memory, pool, lease, must(lease.PinRead(0)),
			must(lease.Seal(kvsafe.Region{}, 0)),
			must(pool.NewEndpoint(kvsafe.EndpointConfig{Network: network}))}
		for i, holder := range holders {
			if i != last {
				check(holder.Close())
				check(holder.Close())
			}
		}
		time.Sleep(5 * time.Millisecond) // Another goroutine would free it.
		equal(t, frees.Load(), 0)
		check(holders[last].Close())
		eventually(t, "it was freed", func() bool { return frees.Load() == 1 })
		fails(t, errorOf(kvsafe.NewPool(adopting(memory))), kvsafe.ErrInvalidHandle, "freed")
	}
}

func TestARunnerKeepsItsMemoryUntilItsNodeIsClosed(t *testing.T) {
	memory, frees := watchedMemory(toyContext)
	runner := toyRunner()
	runner.Layout.Planes[0].Memory, runner.Layout.PageCount = memory, toyContext/16
	node := toyNode(t, kvsafe.NodeConfig{Runner: runner})
	check(memory.Close())
	reply, _ := read(submit(t, node, promptOf(40, 0), kvsafe.RequestOptions{MaxTokens: 5}))
	equal(t, reply, toyReply(promptOf(40, 0), 5))
	check(submit(t, node, []uint32{1}, stalled).WaitAccepted())
	equal(t, frees.Load(), 0)
	check(node.Close())
	equal(t, frees.Load(), 1)
}

func TestMemoryThatCannotBeAdoptedIsRefused(t *testing.T) {
	leaksNothing(t)
	block := make([]byte, 4096)
	fails(t, errorOf(kvsafe.WrapMemory(unsafe.Pointer(&block[0]), 4096, nil)),
		kvsafe.ErrInvalidArgument, "Go's memory")
	fails(t, errorOf(kvsafe.NewMemory(0)), kvsafe.ErrInvalidArgument)

	memory, frees := watchedMemory(2*planeBytes - 1)
	config := adopting(memory)
	fails(t, errorOf(kvsafe.NewPool(config)), kvsafe.ErrInvalidArgument, "plane 1", "1023")
	for _, offset := range []int{-1, 2*planeBytes - 1} {
		config.Layout.Planes[1].Offset = offset
		fails(t, errorOf(kvsafe.NewPool(config)), kvsafe.ErrInvalidArgument, "Offset")
	}
	check(memory.Close())
	equal(t, frees.Load(), 1)
}

func TestMemoryHasOneAdopterAtATime(t *testing.T) {
	leaksNothing(t)
	memory, frees := watchedMemory(2 * planeBytes)
	runner := toyRunner()
	runner.Layout.Planes[0].Memory, runner.Layout.PageCount = memory, toyContext/16
	isTaken := func() {
		t.Helper()
		for _, err := range []error{
			errorOf(kvsafe.NewPool(adopting(memory))),
			errorOf(kvsafe.NewNode(kvsafe.NodeConfig{Runner: runner})),
		} {
			equal(t, fails(t, err, kvsafe.ErrInvalidState, "another node or pool").Retryable, true)
		}
	}

	short := adopting(memory) // A pool that fails to start keeps nothing.
	short.ContextTokens = 1000
	fails(t, errorOf(kvsafe.NewPool(short)), kvsafe.ErrPoolTooSmall)

	node := toyNode(t, kvsafe.NodeConfig{Runner: runner})
	go submit(t, node, []uint32{1}, stalled).Wait()
	isTaken()
	check(node.Close())

	pool := must(kvsafe.NewPool(adopting(memory)))
	lease := claim(t, pool)
	isTaken()
	check(pool.Close())
	isTaken()
	check(lease.Close())
	eventually(t, "it could be adopted again", func() bool {
		next, err := kvsafe.NewPool(adopting(memory))
		return err == nil && next.Close() == nil
	})

	equal(t, frees.Load(), 0)
	check(memory.Close())
	eventually(t, "it was freed", func() bool { return frees.Load() == 1 })
}
