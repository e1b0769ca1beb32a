package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"context"
	"io"
	"runtime"
	"sync"
)

// Token is one token of a reply.
type Token struct {
	ID      uint32
	Logprob float32     // The model's own, which no sampling option changes.
	Text    string      // Whole characters, to append to the reply. Empty without a tokenizer.
	Top     []Candidate // See TopLogprobs. The likeliest is first.
}

// Candidate is a token that could have come.
type Candidate struct {
	ID      uint32
	Logprob float32
}

func tokenOf(event *C.kvsafe_event) Token {
	token := Token{ID: uint32(event.token), Logprob: float32(event.logprob), Text: textOf(event)}
	if event.top_count > 0 {
		token.Top = make([]Candidate, event.top_count)
		for i := range token.Top {
			token.Top[i] = Candidate{uint32(event.top_tokens[i]), float32(event.top_logprobs[i])}
		}
	}
	return token
}

func textOf(event *C.kvsafe_event) string {
	return string(asBytes(event.text[:event.text_size:C.KVSAFE_TEXT_SIZE]))
}

// Request is a prompt and its reply. It runs whether or not anyone reads it, and keeps the tokens
// that have not been read.
type Request struct {
	h       *handle[C.kvsafe_request]
	op      *operation
	node    *Node      // So that it is not collected.
	reading sync.Mutex // The operation's news wakes only one reader.
}

func releaseRequest(id C.kvsafe_request, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_request_release(id, err)
}

// Submit starts a request on a decode node, and does not wait for it to be admitted. A prompt that
// cannot be served is not an error here, but from [Request.Recv] and [Request.WaitAccepted].
//
// The context lasts for the whole request: cancelling it ends the request on both nodes, and its
// deadline is the request's.
func (n *Node) Submit(
	ctx context.Context, prompt []uint32, options RequestOptions,
) (*Request, error) {
	return n.start(ctx, &options, func(c *call, s requestStart) C.kvsafe_code {
		return C.kvsafe_request_submit(n.h.use(c), words(prompt), count(prompt), s.options,
			n.router.queue.id, s.key, s.id, c.err)
	})
}

// SubmitText is [Node.Submit] for text, which it encodes with the node's tokenizer and
// [EncodeLiteral], so that it may come from an end user. It blocks a thread while it encodes.
func (n *Node) SubmitText(
	ctx context.Context, prompt string, options RequestOptions,
) (*Request, error) {
	return n.start(ctx, &options, func(c *call, s requestStart) C.kvsafe_code {
		return C.kvsafe_request_submit_text(n.h.use(c), c.bytes(prompt), C.size_t(len(prompt)),
			s.options, n.router.queue.id, s.key, s.id, c.err)
	})
}

// requestStart is the arguments that both kinds of prompt have in common.
type requestStart struct {
	options *C.kvsafe_request_options
	key     C.uint64_t
	id      *C.kvsafe_request
}

func (n *Node) start(
	ctx context.Context, options *RequestOptions, submit func(*call, requestStart) C.kvsafe_code,
) (*Request, error) {
	op, timeout := newOperation(n.router), timeoutOf(ctx)
	h, err := open(releaseRequest, func(c *call, id *C.kvsafe_request) C.kvsafe_code {
		checkContext(ctx)
		return submit(c, requestStart{options.raw(c, timeout), n.router.route(c, op), id})
	})
	if err != nil {
		return nil, err
	}
	h.closed = op.follow
	if id := h.id; ctx.Done() != nil {
		go op.cancelWith(ctx, timeout != 0, func() { C.kvsafe_request_cancel(id, nil) })
	}
	return &Request{h: h, op: op, node: n}, nil
}

// Recv waits for the next token. After the last it gives [io.EOF] if the reply is complete and
// verified, and otherwise an [*Error]. The tokens before an error are exact.
func (r *Request) Recv() (Token, error) {
	r.reading.Lock()
	defer r.reading.Unlock()
	defer runtime.KeepAlive(r)
	op := r.op
	op.router.wait(op, op.news, func() bool { return op.hasToken() || op.hasEnded() })
	if token, ok := op.takeToken(); ok {
		return token, nil
	}
	if err := op.outcome.err(); err != nil {
		return Token{}, err
	}
	return Token{}, io.EOF
}

// WriteTo writes the text of each token as it comes. The error is nil only if the reply is complete
// and verified. If w fails, the request is closed. The node needs a tokenizer.
func (r *Request) WriteTo(w io.Writer) (written int64, err error) {
	if !r.node.hasText {
		return 0, errorf(ErrInvalidState, "the reply has no text; set NodeConfig.Tokenizer")
	}
	for {
		token, err := r.Recv()
		if err == io.EOF {
			return written, nil
		} else if err != nil {
			return written, err
		}
		n, err := io.WriteString(w, token.Text)
		written += int64(n)
		if err != nil {
			_ = r.Close()
			return written, err
		}
	}
}

// WaitAccepted waits until both nodes have admitted the request, or gives the reason why they have
// not. A server can choose its status line by it.
func (r *Request) WaitAccepted() error {
	defer runtime.KeepAlive(r)
	op := r.op
	op.router.wait(op, op.accepted, func() bool { return isClosed(op.accepted) || op.hasEnded() })
	if isClosed(op.accepted) {
		return nil
	}
	return op.outcome.err()
}

// Wait waits for the end, and leaves the tokens for Recv. The error is nil only if the request has
// finished. It still works after Close.
func (r *Request) Wait() (Outcome, error) {
	defer runtime.KeepAlive(r)
	return r.op.wait()
}

// Progress tells how much of the prompt is ready.
func (r *Request) Progress() Progress {
	r.op.router.catchUp()
	return r.op.lastProgress()
}

// SetMask says which tokens may come next, for a request with UseMasks: token t may if bit t%32 of
// word t/32 is set. Call it once after Submit, and once after each token.
func (r *Request) SetMask(mask []uint32) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_request_set_mask(r.h.use(c), words(mask), count(mask), c.err)
	})
}

// FailMask stands in for a mask, and fails the request with [ErrGrammar] and the message.
func (r *Request) FailMask(message string) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_request_fail_mask(r.h.use(c), c.message(message), c.err)
	})
}

// Logits gives the model's own logits for a token of the reply; see KeepLogits.
func (r *Request) Logits(index int) ([]float32, error) {
	return readArray(r.node.info.VocabSize, func(c *call, to output[float32]) C.kvsafe_code {
		return C.kvsafe_request_get_logits(r.h.use(c), size("index", index), (*C.float)(to.first),
			to.room, to.count, c.err)
	})
}

// Close cancels the request on both nodes if it has not ended, and frees its kept logits.
func (r *Request) Close() error { return r.h.close() }
