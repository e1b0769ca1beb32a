package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"log"
	"runtime/cgo"
	"runtime/debug"
)

// lend lets C name a Go value until the lifetime ends.
func lend(life *lifetime, value any) C.uintptr_t {
	h := cgo.NewHandle(value)
	life.atEnd(h.Delete)
	return C.uintptr_t(h)
}

// shield runs the host's code, and tells whether that returned. A panic's value may quote a prompt,
// so it goes to the host's own log and no further.
func shield(name string, run func()) (returned bool) {
	defer func() {
		if cause := recover(); !returned {
			log.Printf("kvsafe: panic in %s: %v\n%s", name, cause, debug.Stack())
		}
	}()
	run()
	return true
}

//export kvsafeGoLog
func kvsafeGoLog(h C.uintptr_t, level C.uint32_t, message *C.char) {
	shield("Log", func() { cgo.Handle(h).Value().(LogFunc)(LogLevel(level), C.GoString(message)) })
}

//export kvsafeGoAttach
func kvsafeGoAttach(
	h C.uintptr_t, setup *C.kvsafe_runner_setup, err *C.kvsafe_error,
) C.kvsafe_code {
	return cgo.Handle(h).Value().(*hostedRunner).attach(setup, err)
}

//export kvsafeGoSubmit
func kvsafeGoSubmit(h C.uintptr_t, step *C.kvsafe_step) {
	cgo.Handle(h).Value().(*hostedRunner).submit(step)
}

//export kvsafeGoRelease
func kvsafeGoRelease(h C.uintptr_t) {
	if release := cgo.Handle(h).Value().(*hostedRunner).Release; release != nil {
		shield("Runner.Release", release)
	}
}
