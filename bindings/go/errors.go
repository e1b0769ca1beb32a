package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"context"
	"fmt"
)

// Code is the result of a call, or the reason why an operation ended. The Err codes are targets
// for [errors.Is]. Later releases of the library may add more.
type Code int32

// These codes are not failures.
const (
	OK           Code = C.KVSAFE_OK
	ReasonStop   Code = C.KVSAFE_STOP   // A request finished on a stop token or string.
	ReasonLength Code = C.KVSAFE_LENGTH // It finished at MaxTokens, or with its context full.
)

// A call was wrong, or the system refused it.
const (
	ErrInvalidArgument Code = C.KVSAFE_E_INVALID_ARGUMENT
	ErrInvalidHandle   Code = C.KVSAFE_E_INVALID_HANDLE // Something has been closed.
	ErrInvalidState    Code = C.KVSAFE_E_INVALID_STATE  // The call is valid, but not now.
	ErrUnsupported     Code = C.KVSAFE_E_UNSUPPORTED
	ErrOutOfMemory     Code = C.KVSAFE_E_OUT_OF_MEMORY
	ErrIO              Code = C.KVSAFE_E_IO         // A missing file, a port in use.
	ErrCheckpoint      Code = C.KVSAFE_E_CHECKPOINT // A checkpoint is damaged or inconsistent.
	ErrInternal        Code = C.KVSAFE_E_INTERNAL   // A bug, or something has stopped for good.
)

// A prompt was not admitted.
const (
	ErrInvalidPrompt   Code = C.KVSAFE_E_INVALID_PROMPT
	ErrContextExceeded Code = C.KVSAFE_E_CONTEXT_EXCEEDED
	ErrPoolTooSmall    Code = C.KVSAFE_E_POOL_TOO_SMALL // It could not fit, even alone.
	ErrPoolFull        Code = C.KVSAFE_E_POOL_FULL      // It does not fit now.
	ErrOverloaded      Code = C.KVSAFE_E_OVERLOADED
	ErrShuttingDown    Code = C.KVSAFE_E_SHUTTING_DOWN
	ErrQuotaExceeded   Code = C.KVSAFE_E_QUOTA_EXCEEDED
)

// An operation was cut short.
const (
	ErrCancelled Code = C.KVSAFE_E_CANCELLED
	ErrDeadline  Code = C.KVSAFE_E_DEADLINE
	ErrOwnership Code = C.KVSAFE_E_OWNERSHIP // A page is not the request's that would use it.
	ErrIntegrity Code = C.KVSAFE_E_INTEGRITY // KV is missing, or does not match its checksum.
	ErrRunner    Code = C.KVSAFE_E_RUNNER    // The runner or the device has failed.
	ErrTicket    Code = C.KVSAFE_E_TICKET    // It is used, expired, or for another request.
	ErrGrammar   Code = C.KVSAFE_E_GRAMMAR   // A mask allowed nothing, or did not come.
)

// A peer is at fault.
const (
	ErrPeerUnavailable Code = C.KVSAFE_E_PEER_UNAVAILABLE
	ErrAuthentication  Code = C.KVSAFE_E_AUTHENTICATION
	ErrMismatch        Code = C.KVSAFE_E_MISMATCH // It has another model, format or protocol.
	ErrProtocol        Code = C.KVSAFE_E_PROTOCOL
)

// Error gives the code's name in lower case, such as "context_exceeded".
func (c Code) Error() string { return C.GoString(C.kvsafe_code_name(C.kvsafe_code(c))) }

// Is matches the two codes that package context also has errors for.
func (c Code) Is(target error) bool {
	return c == ErrCancelled && target == context.Canceled ||
		c == ErrDeadline && target == context.DeadlineExceeded
}

// Error says why a call failed, or why an operation did not finish.
type Error struct {
	Code      Code
	Message   string // The thing, the numbers and the way out.
	Retryable bool   // Starting afresh may succeed.
	State     State  // How the operation ended. Zero if a call failed.
}

// Error gives the state, the code and the message.
func (e *Error) Error() string {
	if e.State != 0 {
		return fmt.Sprintf("kvsafe: %v (%v): %s", e.State, e.Code, e.Message)
	}
	return fmt.Sprintf("kvsafe: %v: %s", e.Code, e.Message)
}

// Unwrap gives the code.
func (e *Error) Unwrap() error { return e.Code }

func errorf(code Code, format string, values ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, values...)}
}

func errorOf(raw *C.kvsafe_error) *Error {
	return &Error{
		Code:      Code(raw.code),
		Message:   goString(raw.message[:C.KVSAFE_MESSAGE_SIZE]),
		Retryable: raw.retryable != 0,
	}
}
