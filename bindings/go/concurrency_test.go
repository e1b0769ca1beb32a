package kvsafe_test

import (
	"context"
	"errors"
	"io"
	"math/rand"
	"os"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"kvsafe.invalid/kvsafe"
)

const (
	routerWait   = "kvsafe.invalid/kvsafe.(*router).wait"
	contextWatch = "kvsafe.invalid/kvsafe.(*operation).cancelWith"
)

// spawn starts so many goroutines, and gives a function that waits for them.
func spawn(count int, run func(index int)) (wait func()) {
	var group sync.WaitGroup
	group.Add(count)
	for i := 0; i < count; i++ {
		go func(i int) {
			defer group.Done()
			run(i)
		}(i)
	}
	return group.Wait
}

func TestAThousandRequestsWithRandomCancelsLeakNothing(t *testing.T) {
	leaksNothing(t)
	decode, prefill, number := toyPair(t, kvsafe.NodeConfig{})
	const length = 12
	var finished, cut atomic.Uint64
	spawn(1000, func(index int) {
		random := rand.New(rand.NewSource(int64(index)))
		prompt := promptOf(2+random.Intn(60), uint32(index))
		delay, after, way := time.Duration(random.Intn(50_000))*time.Microsecond,
			random.Intn(length), random.Intn(6)
		ctx, cancel := context.WithCancel(background)
		if way == 0 {
			cancel()
			ctx, cancel = context.WithTimeout(background, delay)
		}
		defer cancel()
		request, err := decode.Submit(ctx, prompt,
			kvsafe.RequestOptions{MaxTokens: length, Prefill: number})
		if way == 0 && errors.Is(err, context.DeadlineExceeded) {
			return
		}
		check(err)
		defer request.Close()
		switch way {
		case 1:
			defer time.AfterFunc(delay, cancel).Stop()
		case 2:
			defer time.AfterFunc(delay, func() { check(request.Close()) }).Stop()
		}
		var reply []uint32
		for err == nil {
			if way == 3 && len(reply) == after {
				cancel()
			} else if way == 4 && len(reply) == after {
				return // It leaves the rest unread.
			}
			var token kvsafe.Token
			if token, err = request.Recv(); err == nil {
				reply = append(reply, token.ID)
			}
		}
		switch {
		case !reflect.DeepEqual(reply, toyReply(prompt, len(reply))):
			t.Errorf("request %d got %v", index, reply)
		case err == io.EOF && len(reply) == length:
			finished.Add(1)
		case way == 0 && errors.Is(err, context.DeadlineExceeded), way < 4 && errors.Is(err,
			context.Canceled):
			cut.Add(1)
		default:
			t.Errorf("request %d ended with %v after %d tokens", index, err, len(reply))
		}
	})()
	becomesIdle(t, decode, prefill)
	if finished.Load() == 0 || cut.Load() == 0 || must(prefill.Stats()).KVBytesSentTotal == 0 {
		t.Errorf("%d finished and %d were cut short, which tests too little", finished.Load(),
			cut.Load())
	}
	eventually(t, "every goroutine ended", func() bool {
		return waitingIn("kvsafe.invalid/kvsafe.") == 0
	})
}

func TestTenThousandWaitingRequestsHoldNoThreads(t *testing.T) {
	leaksNothing(t)
	const count = 10_000
	threads := func() int { return len(must(os.ReadDir("/proc/self/task"))) }
	gate := make(chan struct{})
	node := toyNode(t, kvsafe.NodeConfig{Runner: gatedToy(gate), MaxRequests: 2 * count})
	requests := make([]*kvsafe.Request, count)
	for i := range requests {
		requests[i] = submit(t, node, []uint32{1}, kvsafe.RequestOptions{MaxTokens: 1})
	}
	before := threads()
	defer spawn(count, func(i int) {
		if reply, end := read(requests[i]); len(reply) != 1 || end != io.EOF {
			t.Errorf("request %d gave %v and %v", i, reply, end)
		}
	})()
	defer close(gate)
	eventually(t, "all were waiting", func() bool { return waitingIn(routerWait) == count })
	eventually(t, "one was in the poller", func() bool {
		return waitingIn("internal/poll.(*FD).RawRead") == 1
	})
	if added := threads() - before; added > runtime.GOMAXPROCS(0)+16 {
		t.Errorf("they hold %d threads", added)
	}
}

func TestNoStreamHoldsUpAnother(t *testing.T) {
	node := toyNode(t, kvsafe.NodeConfig{})
	options := kvsafe.RequestOptions{MaxTokens: 300}
	finishes := func(request *kvsafe.Request, want []uint32) {
		t.Helper()
		reply, end := read(request)
		equal(t, reply, want)
		equal(t, end, io.EOF)
	}
	unread, slow := submit(t, node, []uint32{1}, options), submit(t, node, []uint32{2}, options)
	must(slow.Recv())
	finishes(submit(t, node, []uint32{3}, options), toyReply([]uint32{3}, 300))

	// One reader watches the queue for another, and then leaves.
	watcher, sleeper := submit(t, node, []uint32{4}, stalled), submit(t, node, []uint32{5}, stalled)
	watcherDone := spawn(1, func(int) { must(watcher.Recv()) })
	eventually(t, "one waited", func() bool {
		return waitingIn("internal/poll.(*FD).RawRead") == 1
	})
	finishes(submit(t, node, []uint32{6}, options), toyReply([]uint32{6}, 300))
	sleeperDone := spawn(1, func(int) { must(sleeper.Recv()) })
	eventually(t, "both waited", func() bool { return waitingIn(routerWait) == 2 })
	check(watcher.SetMask([]uint32{1}))
	watcherDone()
	check(sleeper.SetMask([]uint32{1}))
	sleeperDone()

	finishes(unread, toyReply([]uint32{1}, 300))
	finishes(slow, toyReply([]uint32{2}, 300)[1:])
}

func TestGoroutinesMayShareARequest(t *testing.T) {
	request := submit(t, toyNode(t, kvsafe.NodeConfig{}), []uint32{1},
		kvsafe.RequestOptions{MaxTokens: 300})
	var total atomic.Int64
	spawn(8, func(i int) {
		check(request.WaitAccepted())
		if i%2 == 0 {
			reply, _ := read(request)
			total.Add(int64(len(reply)))
		}
		must(request.Wait())
	})()
	equal(t, total.Load(), 300)
}

func TestCloseIsSafeTwiceAndBesideOtherCalls(t *testing.T) {
	leaksNothing(t)
	var releases, submitted atomic.Int64
	runner := toyRunner()
	runner.Release = func() { releases.Add(1) }
	node := toyNode(t, kvsafe.NodeConfig{Runner: runner})
	waiting := submit(t, node, []uint32{1}, stalled)
	check(waiting.WaitAccepted())
	users := spawn(8, func(int) {
		for {
			request, err := node.Submit(background, []uint32{1},
				kvsafe.RequestOptions{MaxTokens: 2})
			if errors.Is(err, kvsafe.ErrInvalidHandle) {
				return
			}
			check(err)
			submitted.Add(1)
			if _, err := request.Wait(); err != nil && !errors.Is(err, kvsafe.ErrShuttingDown) {
				t.Error(err)
			}
			spawn(2, func(int) { check(request.Close()) })()
		}
	})
	eventually(t, "requests ran", func() bool { return submitted.Load() > 20 })
	spawn(4, func(int) { check(node.Close()) })()
	users()
	equal(t, releases.Load(), 1)
	fails(t, errorOf(waiting.Recv()), kvsafe.ErrShuttingDown)
	fails(t, errorOf(node.Stats()), kvsafe.ErrInvalidHandle)
}

func TestAClosedRequestEndsThoughNobodyWaitsForAny(t *testing.T) {
	node := toyNode(t, kvsafe.NodeConfig{})
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	watchers := func() int { return waitingIn(contextWatch) }
	request := must(node.Submit(ctx, []uint32{1}, stalled))
	eventually(t, "its context was watched", func() bool { return watchers() == 1 })
	check(request.Close())
	eventually(t, "its end was taken from the queue", func() bool { return watchers() == 0 })
}

func collects(t *testing.T, what string, holds func() bool) {
	t.Helper()
	eventually(t, what, func() bool {
		runtime.GC()
		return holds()
	})
}

func TestWhatIsForgottenIsClosed(t *testing.T) {
	leaksNothing(t)
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	var released atomic.Bool
	runner := toyRunner()
	runner.Release = func() { released.Store(true) }
	node := must(kvsafe.NewNode(kvsafe.NodeConfig{Runner: runner,
		OnEvent: func(kvsafe.NodeEvent) {}}))
	check(must(node.Submit(ctx, promptOf(40, 0), stalled)).WaitAccepted())
	collects(t, "the request was cancelled", func() bool {
		return must(node.Stats()).RequestsCancelledTotal == 1
	})
	becomesIdle(t, node)

	// A request keeps its node.
	request := must(node.Submit(ctx, []uint32{1}, stalled))
	for i := 0; i < 3; i++ {
		runtime.GC()
		check(request.SetMask([]uint32{1}))
		must(request.Recv())
	}
	collects(t, "the node was closed", released.Load)

	pool := own(t, must(kvsafe.NewPool(poolConfig())))
	lease := must(pool.Claim(alice, promptOf(40, 0)))
	check(must(lease.PinWrite(kvsafe.Region{}, 0)).Commit())
	must(lease.PinRead(0))
	must(lease.Seal(kvsafe.Region{}, 0))
	collects(t, "the lease's pages came back", func() bool {
		return must(pool.Stats()).PagesInUse == 0
	})
}
