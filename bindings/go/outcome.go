package kvsafe

// #include <kvsafe.h>
import "C"

import "time"

// State is how an operation ended. Zero is not a state.
type State uint32

// Take any but the first for a failure, since later releases may add states.
const (
	StateFinished  State = C.KVSAFE_STATE_FINISHED // It is complete and verified.
	StateRejected  State = C.KVSAFE_STATE_REJECTED // It never held a page.
	StateFailed    State = C.KVSAFE_STATE_FAILED   // The tokens so far are exact; no more come.
	StateCancelled State = C.KVSAFE_STATE_CANCELLED
)

// String gives the state's name in lower case, such as "rejected".
func (s State) String() string { return C.GoString(C.kvsafe_state_name(C.uint32_t(s))) }

// Phase is something that a request spends time on.
type Phase uint32

// A request is in one phase at a time, and may return to one.
const (
	PhaseAdmission Phase = C.KVSAFE_PHASE_ADMISSION // Waiting for a prefill node to agree.
	PhaseQueue     Phase = C.KVSAFE_PHASE_QUEUE     // Waiting for its first pages.
	PhaseRestore   Phase = C.KVSAFE_PHASE_RESTORE   // Coming back from the offload tier.
	PhaseHandoff   Phase = C.KVSAFE_PHASE_HANDOFF   // With a prefill node.
	PhasePrefill   Phase = C.KVSAFE_PHASE_PREFILL   // This node is computing its prompt.
	PhaseDecode    Phase = C.KVSAFE_PHASE_DECODE
	PhasePreempted Phase = C.KVSAFE_PHASE_PREEMPTED // Waiting for pages again.
	PhaseMask      Phase = C.KVSAFE_PHASE_MASK      // Waiting for the host's mask.
)

// String gives the phase's name in lower case, such as "queue".
func (p Phase) String() string { return C.GoString(C.kvsafe_phase_name(C.uint32_t(p))) }

// TraceID is a trace id of W3C Trace Context.
type TraceID [C.KVSAFE_TRACE_ID_SIZE]byte

// Progress counts bytes for loading and transfers, and otherwise prompt tokens.
type Progress struct{ Done, Total uint64 }

// Outcome is how an operation ended. It comes with an error, unless State is [StateFinished].
type Outcome struct {
	State     State
	Reason    Code // For a request that finished, ReasonStop or ReasonLength.
	Message   string
	Retryable bool

	KVBytesVerified uint64 // KV that arrived and matched its checksums.
	Transport       string // What carried it, such as "shm" or "tcp".

	// Only requests have these.

	CachedTokens    int // Prompt tokens that neither node had to compute.
	StopString      int // Which of StopStrings finished it, counting from 1.
	RequestID       uint64
	TraceID         TraceID
	Phases          [C.KVSAFE_MAX_PHASES]time.Duration // By Phase. They add up to its whole time.
	PreemptionCount int
	RetryCount      int // How often it lost its prefill node, and asked another.
}

func (o *Outcome) err() error {
	if o.State == StateFinished {
		return nil
	}
	return &Error{Code: o.Reason, Message: o.Message, Retryable: o.Retryable, State: o.State}
}

func outcomeOf(event *C.kvsafe_event) Outcome {
	outcome := Outcome{
		State:           State(event.state),
		Reason:          Code(event.reason),
		Message:         goString(event.message[:]),
		Retryable:       event.retryable != 0,
		KVBytesVerified: uint64(event.kv_bytes_verified),
		Transport:       goString(event.transport[:C.KVSAFE_NAME_SIZE]),
		CachedTokens:    int(event.cached_tokens),
		StopString:      int(event.stop_string),
		RequestID:       uint64(event.request_id),
		TraceID:         traceOf(event),
		PreemptionCount: int(event.preemption_count),
		RetryCount:      int(event.retry_count),
	}
	for phase, nanoseconds := range event.phase_ns {
		outcome.Phases[phase] = time.Duration(nanoseconds)
	}
	return outcome
}

func traceOf(event *C.kvsafe_event) (trace TraceID) {
	for i, value := range event.trace_id {
		trace[i] = byte(value)
	}
	return trace
}

func progressOf(event *C.kvsafe_event) Progress {
	return Progress{Done: uint64(event.progress), Total: uint64(event.progress_total)}
}
