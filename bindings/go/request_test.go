package kvsafe_test

import (
	"context"
	"errors"
	"io"
	"math"
	"reflect"
	"testing"
	"time"

	"kvsafe.invalid/kvsafe"
)

// stalled makes a request hold its pages, and wait.
var stalled = kvsafe.RequestOptions{UseMasks: true, MaskTimeout: time.Hour}

func submit(
	t *testing.T, node *kvsafe.Node, prompt []uint32, options kvsafe.RequestOptions,
) *kvsafe.Request {
	return own(t, must(node.Submit(background, prompt, options)))
}

func TestAFinishedReplyEndsWithEOF(t *testing.T) {
	leaksNothing(t)
	decode, _, number := toyPair(t, kvsafe.NodeConfig{})
	prompt, trace := promptOf(40, 1), kvsafe.TraceID{1, 15: 2}
	request := submit(t, decode, prompt,
		kvsafe.RequestOptions{MaxTokens: 30, Prefill: number, TraceID: trace})
	check(request.WaitAccepted())
	reply, end := read(request)
	equal(t, reply, toyReply(prompt, 30))
	equal(t, end, io.EOF)
	equal(t, errorOf(request.Recv()), io.EOF)

	outcome := must(request.Wait())
	equal(t, outcome.State, kvsafe.StateFinished)
	equal(t, outcome.Reason, kvsafe.ReasonLength)
	equal(t, outcome.TraceID, trace)
	equal(t, outcome.KVBytesVerified, 39)
	handoff := outcome.Phases[kvsafe.PhaseHandoff]
	if outcome.Transport == "" || outcome.RequestID == 0 || handoff <= 0 {
		t.Errorf("the outcome lacks something: %+v", outcome)
	}
	if progress := request.Progress(); progress.Done == 0 || progress.Done != progress.Total {
		t.Errorf("the progress is %+v", progress)
	}
}

func TestARejectedRequestNeverLooksFinished(t *testing.T) {
	node := toyNode(t, kvsafe.NodeConfig{Tokenizer: toyTokenizer(t)})
	request := submit(t, node, promptOf(toyContext+1, 0), kvsafe.RequestOptions{})
	for _, err := range []error{
		request.WaitAccepted(),
		errorOf(request.Recv()),
		errorOf(request.WriteTo(io.Discard)),
		errorOf(request.Wait()),
	} {
		detail := fails(t, err, kvsafe.ErrContextExceeded, "513", "512")
		equal(t, detail.State, kvsafe.StateRejected)
		equal(t, detail.Retryable, false)
		equal(t, errors.Is(err, io.EOF) || errors.Is(err, context.Canceled), false)
	}
}

func TestAFailureComesAfterTheExactTokens(t *testing.T) {
	node := toyNode(t, kvsafe.NodeConfig{Runner: toyWith(func(step []kvsafe.Sequence) error {
		if step[0].FirstPosition == 9 {
			return errors.New("the card is on fire")
		}
		return nil
	})})
	reply, end := read(submit(t, node, promptOf(5, 0), kvsafe.RequestOptions{}))
	equal(t, reply, toyReply(promptOf(5, 0), 5))
	equal(t, fails(t, end, kvsafe.ErrRunner, "on fire").State, kvsafe.StateFailed)
}

func TestTheContextEndsBothHalves(t *testing.T) {
	for cause, state := range map[error]kvsafe.State{
		context.Canceled:         kvsafe.StateCancelled,
		context.DeadlineExceeded: kvsafe.StateFailed,
	} {
		t.Run(cause.Error(), func(t *testing.T) {
			leaksNothing(t)
			gate := make(chan struct{})
			decode, prefill, number := toyPair(t, kvsafe.NodeConfig{Runner: gatedToy(gate)})
			defer close(gate)
			withEnoughTime(t, cause, func(ctx context.Context, cancel func()) bool {
				request, err := decode.Submit(ctx, promptOf(40, 0),
					kvsafe.RequestOptions{Prefill: number})
				if errors.Is(err, context.DeadlineExceeded) {
					return false
				}
				defer must(request, err).Close()
				hadPages := func() bool { return must(prefill.Stats()).PagesAllocatedTotal > 0 }
				eventually(t, "it had pages", func() bool { return hadPages() || ctx.Err() != nil })
				if cause == context.Canceled {
					cancel()
				}
				// Nobody is reading the request.
				becomesIdle(t, decode)
				eventually(t, "the other half ended", func() bool {
					return must(prefill.Stats()).RequestsActive == 0
				})
				end := fails(t, errorOf(request.Recv()), cause)
				if request.WaitAccepted() != nil && cause == context.DeadlineExceeded {
					return false
				}
				equal(t, end.State, state)
				return hadPages()
			})
		})
	}
}

func TestAContextThatIsDoneSubmitsNothing(t *testing.T) {
	leaksNothing(t)
	node := toyNode(t, kvsafe.NodeConfig{})
	cancelled, cancel := context.WithCancel(background)
	cancel()
	fails(t, errorOf(node.Submit(cancelled, []uint32{1}, stalled)), context.Canceled)
	late, cancel := context.WithTimeout(background, -time.Second)
	defer cancel()
	fails(t, errorOf(node.Submit(late, []uint32{1}, stalled)), context.DeadlineExceeded)
	equal(t, must(node.Stats()).PagesAllocatedTotal, 0)
}

func TestADeadlineTooFarOffToCarryDoesNotWrapRound(t *testing.T) {
	ctx, cancel := context.WithTimeout(background, (math.MaxUint32+3)*time.Millisecond)
	defer cancel()
	options := kvsafe.RequestOptions{UseMasks: true, MaskTimeout: 30 * time.Millisecond}
	request := own(t, must(toyNode(t, kvsafe.NodeConfig{}).Submit(ctx, []uint32{1}, options)))
	fails(t, errorOf(request.Wait()), kvsafe.ErrGrammar, "30 ms")
}

func TestOptionsReachTheSampler(t *testing.T) {
	node, prompt := toyNode(t, kvsafe.NodeConfig{}), promptOf(9, 3)
	greedy := toyReply(prompt, 20)
	reply := func(options kvsafe.RequestOptions) []uint32 {
		options.MaxTokens = 20
		ids, end := read(submit(t, node, prompt, options))
		equal(t, end, io.EOF)
		return ids
	}
	equal(t, reply(kvsafe.RequestOptions{StopTokens: greedy[:1]}), greedy[:1])
	equal(t, reply(kvsafe.RequestOptions{Bias: map[uint32]float32{7: 50, 8: 40}})[19], 7)
	equal(t, reply(kvsafe.RequestOptions{Temperature: 1, TopK: 1}), greedy)
	equal(t, reply(kvsafe.RequestOptions{Temperature: 1, TopP: 0.01}), greedy)
	equal(t, reply(kvsafe.RequestOptions{Temperature: 1, MinP: 0.9}), greedy)
	drawn := reply(kvsafe.RequestOptions{Temperature: 1, Seed: 1})
	equal(t, reply(kvsafe.RequestOptions{Temperature: 1, Seed: 1}), drawn)
	if reflect.DeepEqual(reply(kvsafe.RequestOptions{Temperature: 1, Seed: 2}), drawn) {
		t.Error("the seed changed nothing")
	}

	request := submit(t, node, prompt,
		kvsafe.RequestOptions{MaxTokens: 1, TopLogprobs: 3, KeepLogits: 1})
	token := must(request.Recv())
	equal(t, len(token.Top), 3)
	equal(t, token.Top[0], kvsafe.Candidate{ID: greedy[0], Logprob: token.Logprob})
	logits := must(request.Logits(0))
	equal(t, len(logits), toyVocab)
	equal(t, logits[greedy[0]], 2)
}

func TestBadOptionsAreRefusedByName(t *testing.T) {
	leaksNothing(t)
	node := toyNode(t, kvsafe.NodeConfig{})
	for name, options := range map[string]kvsafe.RequestOptions{
		"MaxTokens":    {MaxTokens: -1},
		"TopK":         {TopK: 1 << 32},
		"Priority":     {Priority: 1 << 32},
		"MaskTimeout":  {MaskTimeout: -time.Second},
		"top_logprobs": {TopLogprobs: kvsafe.MaxTopLogprobs + 1},
		"frequency":    {FrequencyPenalty: 3},
		"presence":     {PresencePenalty: 3},
		"repetition":   {RepetitionPenalty: 101},
		"tenant":       {Scope: kvsafe.Scope{Group: "friends"}},
	} {
		fails(t, errorOf(node.Submit(background, []uint32{1}, options)), kvsafe.ErrInvalidArgument,
			name)
	}
}

func TestMasksSteerEachToken(t *testing.T) {
	request := submit(t, toyNode(t, kvsafe.NodeConfig{}), []uint32{1}, stalled)
	for _, id := range []uint32{3, 40} {
		mask := make([]uint32, 2)
		mask[id/32] = 1 << (id % 32)
		check(request.SetMask(mask))
		equal(t, must(request.Recv()).ID, id)
	}
	check(request.FailMask("no such\x00rule"))
	fails(t, errorOf(request.Recv()), kvsafe.ErrGrammar, "no such", "rule")
}

func TestAReplyWithoutTextIsNotWrittenAsAnEmptyOne(t *testing.T) {
	request := submit(t, toyNode(t, kvsafe.NodeConfig{}), []uint32{1},
		kvsafe.RequestOptions{MaxTokens: 2})
	fails(t, errorOf(request.WriteTo(io.Discard)), kvsafe.ErrInvalidState, "Tokenizer")
	reply, _ := read(request)
	equal(t, reply, toyReply([]uint32{1}, 2))
}

type brokenWriter struct{}

func (brokenWriter) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

func TestAWriterThatFailsCancelsTheRequest(t *testing.T) {
	node := toyNode(t, kvsafe.NodeConfig{Tokenizer: toyTokenizer(t)})
	request := submit(t, node, []uint32{1}, stalled)
	check(request.SetMask([]uint32{1}))
	equal(t, errorOf(request.WriteTo(brokenWriter{})), io.ErrClosedPipe)
	fails(t, errorOf(request.Wait()), context.Canceled)
}
