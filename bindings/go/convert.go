package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"bytes"
	"math"
	"time"
	"unsafe"
)

func first[T any](values []T) *T {
	if len(values) == 0 {
		return nil
	}
	return &values[0]
}

func words(values []uint32) *C.uint32_t { return (*C.uint32_t)(first(values)) }

func count[T any](values []T) C.size_t { return C.size_t(len(values)) }

func u64[T int | int64](name string, value T) C.uint64_t {
	if value < 0 {
		refuse(ErrInvalidArgument, "%s is %d, but must not be negative", name, value)
	}
	return C.uint64_t(value)
}

func u32[T int | int64](name string, value T) C.uint32_t {
	if u64(name, value) > math.MaxUint32 {
		refuse(ErrInvalidArgument, "%s is %d, but must be less than 2^32", name, value)
	}
	return C.uint32_t(value)
}

func size(name string, value int) C.size_t { return C.size_t(u64(name, value)) }

func flagIf(condition bool, flag C.uint32_t) C.uint32_t {
	if condition {
		return flag
	}
	return 0
}

func boolean(value bool) C.uint32_t { return flagIf(value, 1) }

const longestTimeout = math.MaxUint32 * time.Millisecond

// milliseconds rounds up, since zero would mean the default.
func milliseconds(name string, duration time.Duration) C.uint64_t {
	if duration < 0 || duration > longestTimeout {
		refuse(ErrInvalidArgument, "%s is %v, but must be from 0 to %v", name, duration,
			longestTimeout)
	}
	return C.uint64_t((duration + time.Millisecond - 1) / time.Millisecond)
}

func asBytes(text []C.char) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(first(text))), len(text))
}

// goString copies a buffer as far as its first NUL.
func goString(buffer []C.char) string {
	text, _, _ := bytes.Cut(asBytes(buffer), []byte{0})
	return string(text)
}

// elementAt indexes an array of the library's, whose structs may be longer than the header's.
func elementAt[T any](array *T, index int, stride C.size_t) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(array), index*int(stride)))
}
