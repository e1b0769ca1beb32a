package kvsafe

// #include "bridge.h"
import "C"

import (
	"errors"
	"unsafe"
)

// Runner is a host's own kernels, for a node. Its functions must not close the node, or wait for
// its requests. A node that they refer to is never collected.
//
// For a reply to be independent of its neighbours, a position's arithmetic must not depend on the
// batch, or on how the prompt was cut into steps.
type Runner struct {
	ModelID       string // Required: names the model and its weights. Peers must match.
	Arithmetic    string // Names the kernels and the processor.
	Layout        Layout // Required. It has no Groups or ranks.
	VocabSize     int    // Required.
	ContextTokens int    // Required: the longest context that the model supports.
	StopTokens    []uint32

	// Attach, which is optional, is called once, inside NewNode. That fails if this does.
	Attach func(RunnerSetup) error

	// Run is required. It runs one step at a time, on a thread that the node keeps for it, and
	// returns or panics only once nothing of the step can touch its pages. It must not keep the
	// slice, or any inside it. An error or a panic fails every request in the step with ErrRunner.
	// Those requests get the error's text, so it must not quote a prompt.
	Run func([]Sequence) error

	// Release, which is optional, is called last, inside the node's Close.
	Release func()
}

// RunnerSetup is what a node tells its runner before the first step.
type RunnerSetup struct {
	Planes           []PlaneView // Valid until the node is closed.
	PageCount        int
	PageTokens       int
	ContextTokens    int // No position reaches this.
	MaxStepTokens    int
	MaxStepSequences int
}

// Sequence is one request's part of a step, whose pages have been checked. The runner writes the KV
// of Tokens from FirstPosition on, and may read the positions before them. Position p is slot
// p%PageTokens of page PageTables[group][p/PageTokens].
type Sequence struct {
	Tokens        []uint32
	FirstPosition int
	PageTables    [][]uint32
	Logits        []float32 // Receives the last token's logits. Nil if they are not wanted.

	verdict *C.kvsafe_code
}

// Fail fails this request alone, with one of the Err codes.
func (s Sequence) Fail(reason Code) {
	if s.verdict != nil { // A runner's own tests may make a Sequence.
		*s.verdict = C.kvsafe_code(failureOr(reason, ErrRunner))
	}
}

func failureOr(code, fallback Code) Code {
	if code < ErrInvalidArgument {
		return fallback
	}
	return code
}

// hostedRunner adapts a Runner to the library's table of functions.
type hostedRunner struct {
	Runner
	onHost     bool
	groupCount int

	// Each step reuses these.
	sequences []Sequence
	tables    [][]uint32
}

func (r *Runner) raw(c *call, life *lifetime, device string) *C.kvsafe_runner {
	if r.Run == nil {
		refuse(ErrInvalidArgument, "the runner has no Run function")
	}
	raw := structsToC(c, C.kvsafe_runner{
		model_id:         c.string("ModelID", r.ModelID),
		arithmetic:       c.string("Arithmetic", r.Arithmetic),
		layout:           r.Layout.raw(c, life),
		vocab_size:       u64("VocabSize", r.VocabSize),
		context_tokens:   u64("ContextTokens", r.ContextTokens),
		stop_tokens:      (*C.uint32_t)(copyToC(c, r.StopTokens)),
		stop_token_count: count(r.StopTokens),
	})
	C.kvsafe_go_set_runner(raw, lend(life, &hostedRunner{Runner: *r, onHost: isHost(device)}))
	return raw
}

func (r *hostedRunner) attach(raw *C.kvsafe_runner_setup, report *C.kvsafe_error) C.kvsafe_code {
	layout := raw.layout
	setup := RunnerSetup{
		Planes:           make([]PlaneView, layout.plane_count),
		PageCount:        int(layout.page_count),
		PageTokens:       int(layout.page_tokens),
		ContextTokens:    int(raw.context_tokens),
		MaxStepTokens:    int(raw.max_step_tokens),
		MaxStepSequences: int(raw.max_step_sequences),
	}
	for i := range setup.Planes {
		plane := elementAt(layout.planes, i, layout.plane_stride)
		setup.Planes[i] = viewOf(plane, r.onHost)
		r.groupCount = int(plane.group) + 1
	}
	if r.Attach == nil {
		return C.KVSAFE_OK
	}
	code, message := guard("Runner.Attach", func() error { return r.Attach(setup) })
	copy(asBytes(report.message[:len(report.message)-1]), message)
	return C.kvsafe_code(code)
}

func (r *hostedRunner) submit(step *C.kvsafe_step) {
	r.sequences, r.tables = r.sequences[:0], r.tables[:0]
	verdicts := unsafe.Slice(step.verdicts, step.sequence_count)
	for i := range verdicts {
		r.add(elementAt(step.sequences, i, step.sequence_stride), &verdicts[i])
	}
	code, message := guard("Runner.Run", func() error { return r.Run(r.sequences) })
	// The collector must not find pointers to what is about to be freed.
	for i := range r.sequences {
		r.sequences[i] = Sequence{}
	}
	for i := range r.tables {
		r.tables[i] = nil
	}
	if code == OK {
		C.kvsafe_step_complete(step.id, nil, nil)
		return
	}
	_ = do(func(c *call) C.kvsafe_code {
		return C.kvsafe_step_complete(step.id, c.message(message), c.err)
	})
}

func (r *hostedRunner) add(raw *C.kvsafe_sequence, verdict *C.kvsafe_code) {
	for _, table := range unsafe.Slice(raw.page_tables, r.groupCount) {
		r.tables = append(r.tables, unsafe.Slice((*uint32)(table), raw.page_count))
	}
	sequence := Sequence{
		Tokens:        unsafe.Slice((*uint32)(raw.tokens), raw.token_count),
		FirstPosition: int(raw.first_position),
		PageTables:    r.tables[len(r.tables)-r.groupCount : len(r.tables) : len(r.tables)],
		verdict:       verdict,
	}
	if raw.logits != nil {
		sequence.Logits = unsafe.Slice((*float32)(raw.logits), r.VocabSize)
	}
	r.sequences = append(r.sequences, sequence)
}

// guard runs one of a runner's functions. A failure has a message, since none would mean success.
func guard(name string, run func() error) (code Code, message string) {
	returned := shield(name, func() {
		err := run()
		if err == nil {
			return
		}
		errors.As(err, &code)
		code = failureOr(code, ErrRunner)
		if message = err.Error(); message == "" {
			message = name + " failed"
		}
	})
	if !returned {
		return ErrRunner, name + " panicked"
	}
	return code, message
}
