package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"math"
	"strings"
	"time"
)

// MaxTopLogprobs is the most that [RequestOptions] may ask for.
const MaxTopLogprobs = C.KVSAFE_MAX_TOP_LOGPROBS

// RequestOptions says how to generate. The logits meet a mask, Bias, the three penalties,
// Temperature, TopK, TopP and MinP, in that order.
type RequestOptions struct {
	Scope     Scope
	MaxTokens int       // Default, and at most: what the context and the quota have room for.
	Prefill   PrefillID // Default: the node chooses.
	Priority  int       // From -100 to 100. A higher one may preempt a lower one.
	TraceID   TraceID   // Unless zero, it is in both nodes' records.

	Temperature       float32 // Zero is greedy.
	Seed              uint64  // The same seed gives the same tokens, in any batch.
	TopK              int
	TopP              float32
	MinP              float32
	RepetitionPenalty float32
	FrequencyPenalty  float32
	PresencePenalty   float32
	Bias              map[uint32]float32 // Added to logits. Minus infinity bans a token.

	StopTokens  []uint32
	StopStrings []string // The text ends before one. The node needs a tokenizer.
	IgnoreEOS   bool     // Do not stop on the model's own stop tokens.

	TopLogprobs int // Report so many of the likeliest tokens with each one.
	KeepLogits  int // Keep the logits of the first so many tokens, for Logits.

	UseMasks    bool          // Each token waits for SetMask.
	MaskTimeout time.Duration // Default: 10 s.
}

func (o *RequestOptions) raw(c *call, timeout C.uint64_t) *C.kvsafe_request_options {
	if o.Priority < math.MinInt32 || o.Priority > math.MaxInt32 {
		refuse(ErrInvalidArgument, "Priority is %d, but must be from -100 to 100", o.Priority)
	}
	raw := &C.kvsafe_request_options{
		scope:              o.Scope.raw(c),
		max_tokens:         u64("MaxTokens", o.MaxTokens),
		seed:               C.uint64_t(o.Seed),
		temperature:        C.float(o.Temperature),
		ignore_eos:         boolean(o.IgnoreEOS),
		timeout_ms:         timeout,
		prefill:            C.uint32_t(o.Prefill),
		keep_logits:        u64("KeepLogits", o.KeepLogits),
		bias:               o.rawBias(c),
		stops:              o.rawStops(c),
		repetition_penalty: C.float(o.RepetitionPenalty),
		frequency_penalty:  C.float(o.FrequencyPenalty),
		presence_penalty:   C.float(o.PresencePenalty),
		top_k:              u32("TopK", o.TopK),
		top_p:              C.float(o.TopP),
		min_p:              C.float(o.MinP),
		top_logprobs:       u32("TopLogprobs", o.TopLogprobs),
		priority:           C.int32_t(o.Priority),
		use_masks:          boolean(o.UseMasks),
		mask_timeout_ms:    milliseconds("MaskTimeout", o.MaskTimeout),
	}
	for i, value := range o.TraceID {
		raw.trace_id[i] = C.uint8_t(value)
	}
	return setSize(raw)
}

func (o *RequestOptions) rawBias(c *call) C.kvsafe_bias {
	if len(o.Bias) == 0 {
		return C.kvsafe_bias{}
	}
	tokens, values := make([]uint32, 0, len(o.Bias)), make([]C.float, 0, len(o.Bias))
	for token, value := range o.Bias {
		tokens, values = append(tokens, token), append(values, C.float(value))
	}
	var bias C.kvsafe_bias
	c.must(C.kvsafe_bias_create(words(tokens), first(values), count(tokens), &bias, c.err))
	c.afterwards(func() { C.kvsafe_bias_release(bias, nil) })
	return bias
}

func (o *RequestOptions) rawStops(c *call) C.kvsafe_stops {
	if len(o.StopTokens) == 0 && len(o.StopStrings) == 0 {
		return C.kvsafe_stops{}
	}
	sizes := make([]C.size_t, len(o.StopStrings))
	for i, text := range o.StopStrings {
		sizes[i] = C.size_t(len(text))
	}
	var stops C.kvsafe_stops
	c.must(C.kvsafe_stops_create(words(o.StopTokens), count(o.StopTokens),
		c.bytes(strings.Join(o.StopStrings, "")), first(sizes), count(sizes), &stops, c.err))
	c.afterwards(func() { C.kvsafe_stops_release(stops, nil) })
	return stops
}
