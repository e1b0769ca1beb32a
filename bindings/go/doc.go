// Package kvsafe is safe disaggregated LLM inference: both layers of libkvsafe, over its C ABI.
//
// The serving layer turns prompts into tokens: start at [NewNode] and [Node.Submit]. The KV layer
// guards and moves the pages of an engine's own cache: start at [NewPool].
//
// Names follow kvsafe.h, which is the reference for what each field means and for its limits. In
// every struct, zero means the default.
//
// # Compatibility
//
// Later releases may add fields to any struct, so name the fields in a literal. They may also give
// a [Code], [State], [Phase] or [NodeEventKind] that is not listed here. With a library that is
// older than this package, calls give [ErrUnsupported].
//
// # Handles
//
// Any goroutine may call any method, and things may be closed in any order. Close may be called
// twice, or beside other calls; a call that comes too late gives [ErrInvalidHandle]. The garbage
// collector closes what is forgotten, but in its own time, and pages are held until then.
//
// # Errors
//
// Every failure is an [*Error], and [errors.Is] matches it with its [Code]. [ErrCancelled] also
// matches [context.Canceled], and [ErrDeadline] matches [context.DeadlineExceeded].
//
// # Threads
//
// Waiting for a request or any other operation parks a goroutine in the runtime's poller. Only the
// functions that say "It blocks a thread" hold one for long.
//
// # Callbacks
//
// A panic in a function that was given to this package is recovered, and written to the standard
// logger with its stack. Such a function must not call [runtime.Goexit], as testing.T.Fatal does.
package kvsafe
