package kvsafe

// #include <kvsafe.h>
// #include <stdlib.h>
import "C"

import (
	"errors"
	"strings"
	"unsafe"
)

// call is one call of the library, with whatever its arguments need until it has returned.
type call struct {
	err      *C.kvsafe_error
	failed   bool
	cleanups []func()
}

// refusal unwinds from an argument that cannot be converted, as far as do. So arguments can be
// converted in place, and the library is never called with a bad one.
type refusal struct{ err error }

func refuse(code Code, format string, values ...any) {
	panic(refusal{errorf(code, format, values...)})
}

// do runs body, which passes c.err to the library and returns its code.
func do(body func(c *call) C.kvsafe_code) (err error) {
	c := &call{err: sized[C.kvsafe_error](), failed: true}
	defer func() {
		for i := len(c.cleanups) - 1; i >= 0; i-- {
			c.cleanups[i]()
		}
		if cause := recover(); cause != nil {
			refused, ok := cause.(refusal)
			if !ok {
				panic(cause)
			}
			err = refused.err
		}
	}()
	checkVersion()
	if body(c) != C.KVSAFE_OK {
		return errorOf(c.err)
	}
	c.failed = false
	return nil
}

// must is for a call that only prepares an argument.
func (c *call) must(code C.kvsafe_code) {
	if code != C.KVSAFE_OK {
		panic(refusal{errorOf(c.err)})
	}
}

func (c *call) afterwards(cleanup func()) { c.cleanups = append(c.cleanups, cleanup) }

// bytes copies any bytes to C, with a NUL after them.
func (c *call) bytes(text string) *C.char {
	if text == "" {
		return nil
	}
	copied := C.CString(text)
	c.afterwards(func() { C.free(unsafe.Pointer(copied)) })
	return copied
}

// string is for an argument that ends at its first NUL. Empty gives NULL.
func (c *call) string(name, text string) *C.char {
	if at := strings.IndexByte(text, 0); at >= 0 {
		refuse(ErrInvalidArgument, "%s has a NUL at byte %d", name, at)
	}
	return c.bytes(text)
}

// message is for words that explain a failure, and so are never refused.
func (c *call) message(text string) *C.char {
	return c.bytes(strings.ReplaceAll(text, "\x00", "\uFFFD"))
}

// copyToC is for what a struct points to, which cgo does not let be Go's memory. Nil gives NULL.
func copyToC[T any](c *call, values []T) *T {
	if values == nil {
		return nil
	}
	var one T
	// Zeroed, since the write barrier reads the pointers that a copy overwrites.
	block := C.calloc(C.size_t(len(values)+1), C.size_t(unsafe.Sizeof(one)))
	if block == nil {
		refuse(ErrOutOfMemory, "no memory to copy %d elements", len(values))
	}
	c.afterwards(func() { C.free(block) })
	copy(unsafe.Slice((*T)(block), len(values)), values)
	return (*T)(block)
}

// structsToC is copyToC for the header's structs. It sets each one's struct_size.
func structsToC[T any](c *call, values ...T) *T {
	for i := range values {
		setSize(&values[i])
	}
	return copyToC(c, values)
}

// sized makes one of the header's structs, for the library to fill.
func sized[T any]() *T { return setSize(new(T)) }

func setSize[T any](raw *T) *T {
	*(*C.size_t)(unsafe.Pointer(raw)) = C.size_t(unsafe.Sizeof(*raw))
	return raw
}

// output is the three arguments through which the library gives an array.
type output[T any] struct {
	first *T
	room  C.size_t
	count *C.size_t
}

// readArray starts with room for guess elements, and calls again while that is too little.
func readArray[T any](guess int, read func(*call, output[T]) C.kvsafe_code) ([]T, error) {
	for count := C.size_t(guess); ; {
		array := make([]T, count)
		err := do(func(c *call) C.kvsafe_code {
			return read(c, output[T]{first(array), count, &count})
		})
		if err == nil {
			return array[:count], nil
		} else if !errors.Is(err, Code(C.KVSAFE_E_BUFFER_TOO_SMALL)) {
			return nil, err
		}
	}
}
