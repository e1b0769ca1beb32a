package kvsafe_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"sort"
	"strings"
	"testing"
	"time"
	"unsafe"

	"kvsafe.invalid/kvsafe"
)

var alice = kvsafe.Scope{Tenant: "alice"}

func TestBadConfigsAreRefusedAndLeakNothing(t *testing.T) {
	leaksNothing(t)
	for words, config := range map[string]kvsafe.NodeConfig{
		"exactly one": {OnProgress: func(kvsafe.Progress) {},
			OnEvent: func(kvsafe.NodeEvent) {}},
		"ModelPath has a NUL": {ModelPath: "/tmp\x00/model"},
		"no Run":              {Runner: &kvsafe.Runner{}},
		"PoolTokens":          {Runner: toyRunner(), PoolTokens: -1},
		"Go's memory":         {CRunner: unsafe.Pointer(new([256]byte))},
	} {
		fails(t, errorOf(kvsafe.NewNode(config)), kvsafe.ErrInvalidArgument, words)
	}
	short := kvsafe.NodeConfig{Runner: toyRunner(), PoolTokens: 64}
	fails(t, errorOf(kvsafe.NewNode(short)), kvsafe.ErrPoolTooSmall, "64", "512")
	short.AllowShortPool = true
	equal(t, toyNode(t, short).Info(),
		kvsafe.NodeInfo{ContextTokens: 64, PoolTokens: 64, PageTokens: 16, VocabSize: toyVocab})
}

func TestNoPanicCrossesTheBoundary(t *testing.T) {
	leaksNothing(t)
	entries := captureLog(t)
	logged := func(name string) {
		t.Helper()
		eventually(t, "the panic in "+name+" was logged", func() bool {
			return len(entries) > 0 && strings.Contains(<-entries, "panic in "+name+": secret")
		})
	}

	runner := toyRunner()
	runner.Attach = func(kvsafe.RunnerSetup) error { panic("secret") }
	fails(t, errorOf(kvsafe.NewNode(kvsafe.NodeConfig{Runner: runner})), kvsafe.ErrRunner,
		"panicked")
	logged("Runner.Attach")

	runner = toyWith(func(step []kvsafe.Sequence) error {
		switch {
		case step[0].FirstPosition > 0:
		case step[0].Tokens[0] == 13:
			panic("secret")
		case step[0].Tokens[0] == 14:
			panic(nil) // Before Go 1.21, recover gives nil for this.
		}
		return nil
	})
	runner.Release = func() { panic("secret") }
	node := toyNode(t, kvsafe.NodeConfig{Runner: runner})
	for _, token := range []uint32{13, 14} {
		err := errorOf(submit(t, node, []uint32{token}, kvsafe.RequestOptions{}).Recv())
		equal(t, strings.Contains(fails(t, err, kvsafe.ErrRunner, "panicked").Message, "secret"),
			false)
	}
	logged("Runner.Run")
	must(submit(t, node, []uint32{1}, kvsafe.RequestOptions{MaxTokens: 2}).Wait())
	check(node.Close())
	logged("Runner.Release")

	decode, _, number := toyPair(t, kvsafe.NodeConfig{
		Log: func(kvsafe.LogLevel, string) { panic("secret") },
	})
	must(submit(t, decode, promptOf(40, 0),
		kvsafe.RequestOptions{MaxTokens: 2, Prefill: number}).Wait())
	logged("Log")
}

func TestAttachGivesItsOwnError(t *testing.T) {
	runner := toyRunner()
	runner.Attach = func(kvsafe.RunnerSetup) error {
		return fmt.Errorf("%w: no room%s", kvsafe.ErrOutOfMemory, strings.Repeat("!", 1000))
	}
	fails(t, errorOf(kvsafe.NewNode(kvsafe.NodeConfig{Runner: runner})), kvsafe.ErrOutOfMemory,
		"no room")
}

func TestARunnerCanFailOneRequestAlone(t *testing.T) {
	gate := make(chan struct{})
	node := toyNode(t, kvsafe.NodeConfig{Runner: toyWith(func(step []kvsafe.Sequence) error {
		<-gate
		// A runner may put its batch in any order.
		sort.Slice(step, func(i, j int) bool {
			return step[i].FirstPosition > step[j].FirstPosition
		})
		for _, sequence := range step {
			if sequence.FirstPosition == 50 {
				sequence.Fail(kvsafe.ErrOwnership)
			}
		}
		return nil
	})})
	options := kvsafe.RequestOptions{MaxTokens: 20}
	spared, failed := submit(t, node, promptOf(3, 0), options),
		submit(t, node, promptOf(48, 0), options)
	check(failed.WaitAccepted())
	close(gate)
	fails(t, errorOf(failed.Wait()), kvsafe.ErrOwnership)
	reply, end := read(spared)
	equal(t, reply, toyReply(promptOf(3, 0), 20))
	equal(t, end, io.EOF)
}

func TestARunnerCannotCloseItsOwnNode(t *testing.T) {
	nodes := make(chan *kvsafe.Node, 1)
	runner := toyWith(func([]kvsafe.Sequence) error { return (<-nodes).Close() })
	node := toyNode(t, kvsafe.NodeConfig{Runner: runner})
	nodes <- node
	fails(t, errorOf(submit(t, node, []uint32{1}, kvsafe.RequestOptions{}).Wait()),
		kvsafe.ErrRunner, "own callbacks")
	equal(t, must(node.Health()).Live, true)
}

func TestTheCacheFollowsScopesAndReportsItsBlocks(t *testing.T) {
	leaksNothing(t)
	events := make(chan kvsafe.NodeEvent, 100)
	node := toyNode(t, kvsafe.NodeConfig{OnEvent: func(event kvsafe.NodeEvent) { events <- event }})
	prompt := promptOf(40, 0)
	cached := func(scope kvsafe.Scope) int {
		return must(submit(t, node, prompt,
			kvsafe.RequestOptions{Scope: scope, MaxTokens: 1}).Wait()).CachedTokens
	}
	equal(t, cached(alice), 0)
	hashes := must(alice.HashPages(prompt, 16))
	equal(t, <-events, kvsafe.NodeEvent{Kind: kvsafe.PageStored, Sequence: 1,
		PageHash: hashes[0]})
	equal(t, <-events, kvsafe.NodeEvent{Kind: kvsafe.PageStored, Sequence: 2, PageHash: hashes[1],
		ParentHash: hashes[0]})
	equal(t, len(must(alice.HashPages(prompt, 2))), 20)
	equal(t, cached(alice), 32)

	equal(t, must(node.Purge("alice")), 0)
	equal(t, (<-events).Kind, kvsafe.PageRemoved)
	for _, scope := range []kvsafe.Scope{
		alice,
		{Tenant: "alice\x00"},
		{Tenant: "alice", Adapter: "a"},
		{Tenant: "alice", Salt: "a"},
		{Tenant: "alice", Group: "a"},
	} {
		equal(t, cached(scope), 0)
	}
	equal(t, cached(kvsafe.Scope{Tenant: "bob", Group: "a"}), 32)
}

func TestANodeCanBeWatchedAndSteered(t *testing.T) {
	lines := make(chan string, 100)
	sink := func(level kvsafe.LogLevel, line string) { lines <- fmt.Sprint(level, ": ", line) }
	decode, prefill, number := toyPair(t, kvsafe.NodeConfig{Log: sink})
	eventually(t, "the nodes met", func() bool { return must(decode.Load(number)).Ready })
	equal(t, strings.HasPrefix(<-lines, "info: "), true)
	equal(t, must(decode.Load(number)).ContextTokens, toyContext)
	equal(t, must(decode.Health()), kvsafe.Health{Live: true, Ready: true})
	equal(t, strings.Contains(must(decode.Metrics()), "# TYPE kvsafe_"), true)
	check(prefill.ReloadKeys())
	check(decode.RemovePrefill(number))
	fails(t, errorOf(decode.Load(number)), kvsafe.ErrInvalidArgument)

	options := kvsafe.RequestOptions{Scope: alice, MaxTokens: 1}
	check(decode.SetQuota("alice", &kvsafe.Quota{PoolTokens: 16}))
	fails(t, submit(t, decode, promptOf(40, 0), options).WaitAccepted(), kvsafe.ErrQuotaExceeded)
	check(decode.SetQuota("alice", nil))
	must(submit(t, decode, promptOf(40, 0), options).Wait())

	request := submit(t, decode, []uint32{1}, stalled)
	check(request.WaitAccepted())
	fails(t, decode.Drain(time.Millisecond), context.DeadlineExceeded)
	equal(t, fails(t, errorOf(request.Wait()), kvsafe.ErrShuttingDown).Retryable, true)
	equal(t, must(decode.Health()).Ready, false)
}

func TestPreflight(t *testing.T) {
	leaksNothing(t)
	decode, _, number := toyPair(t, kvsafe.NodeConfig{})
	var last kvsafe.Progress
	var names []string
	for _, check := range must(decode.Preflight(background, kvsafe.PreflightOptions{
		OnProgress: func(progress kvsafe.Progress) { last = progress },
	})) {
		equal(t, check.Result, kvsafe.OK)
		names = append(names, check.Name)
	}
	equal(t, names, []string{"decode_pool", "match", "prefill_pool", "partial_pages",
		"full_context", "one_more"})
	equal(t, last.Done > 0, true)

	link := must(decode.Preflight(background, kvsafe.PreflightOptions{LinkOnly: true}))[1]
	equal(t, link.Name, "link")
	if link.Prefill != number || link.RoundTrip <= 0 || link.Transport == "" {
		t.Errorf("the link is %+v", link)
	}

	short, _, _ := toyPair(t, kvsafe.NodeConfig{ContextTokens: 64})
	checks, err := short.Preflight(background, kvsafe.PreflightOptions{})
	fails(t, err, checks[1].Result, "64")
}

func TestAPreflightEndsWithItsContext(t *testing.T) {
	leaksNothing(t)
	gate := make(chan struct{})
	node := toyNode(t, kvsafe.NodeConfig{Runner: gatedToy(gate)})
	defer close(gate)
	ctx, cancel := context.WithTimeout(background, 50*time.Millisecond)
	defer cancel()
	fails(t, errorOf(node.Preflight(ctx, kvsafe.PreflightOptions{})), context.DeadlineExceeded)
}

func TestAContextThatEndsJustAfterAPreflightIsNamedAsTheCause(t *testing.T) {
	gate := make(chan struct{})
	runner := toyWith(func(step []kvsafe.Sequence) error {
		if step[0].FirstPosition > toyContext/2 {
			<-gate // So the listener is called before the end, and keeps that from being heard.
		}
		return nil
	})
	node := toyNode(t, kvsafe.NodeConfig{Runner: runner, ChunkTokens: 64})
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	_, err := node.Preflight(ctx, kvsafe.PreflightOptions{OnProgress: func(kvsafe.Progress) {
		if ctx.Err() != nil {
			return
		}
		close(gate)
		eventually(t, "the last check had run", func() bool {
			return must(node.Stats()).RequestsRejectedTotal == 1 && waitingIn(contextWatch) == 1
		})
		cancel()
		eventually(t, "it was released", func() bool { return waitingIn(contextWatch) == 0 })
	}})
	fails(t, err, context.Canceled)
}

func TestKeysAndNetworks(t *testing.T) {
	key := newKey(t)
	equal(t, must(os.Stat(key)).Mode().Perm(), 0o600)
	fails(t, kvsafe.GenerateKey(key), kvsafe.ErrIO, key)
	tcp := must(kvsafe.InspectNetwork(kvsafe.Network{}))[0]
	equal(t, tcp.Name, "tcp")
	equal(t, tcp.Result, kvsafe.OK)
}

func TestNamesComeFromTheLibrary(t *testing.T) {
	equal(t, fmt.Sprint(kvsafe.ErrPoolFull, kvsafe.StateRejected, kvsafe.PhaseQueue),
		"pool_full rejected queue")
	equal(t, kvsafe.Version(), stdoutOf(t, "pkg-config", "--modversion", "kvsafe"))
}
