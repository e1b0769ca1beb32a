package kvsafe

// static void kvsafe_go_look_at(void* pointer) { (void)pointer; }
import "C"

import (
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"
)

// Memory is a block for a pool or a runner to adopt. The library keeps its address, which cgo does
// not allow for Go's own memory.
//
// One node or pool at a time can adopt it, since two ledgers of the same pages would guard nothing.
// Another gets a retryable [ErrInvalidState] until the first has let go. A node does so in Close.
// A pool does once it is closed, with all that was made from it, and its work is over, which can be
// a little later.
//
// It is freed once it is closed and nothing has it adopted. The garbage collector never closes it,
// since that cannot see the slices and pointers into it.
type Memory struct {
	base    unsafe.Pointer
	size    int
	life    *lifetime
	adopter atomic.Pointer[lifetime]
	close   sync.Once
}

// NewMemory maps so many bytes of host memory, which start as zeros.
func NewMemory(sizeBytes int) (*Memory, error) {
	if sizeBytes <= 0 {
		return nil, errorf(ErrInvalidArgument, "sizeBytes is %d, but must be positive", sizeBytes)
	}
	mapped, err := syscall.Mmap(-1, 0, sizeBytes, syscall.PROT_READ|syscall.PROT_WRITE,
		syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return nil, errorf(ErrOutOfMemory, "cannot map %d bytes: %v", sizeBytes, err)
	}
	return WrapMemory(unsafe.Pointer(&mapped[0]), sizeBytes, func() { _ = syscall.Munmap(mapped) })
}

// WrapMemory takes over a block from elsewhere, such as C or a GPU. To free it, the package calls
// free, which may be nil, on any goroutine. No other Memory may have any of the same bytes.
func WrapMemory(base unsafe.Pointer, sizeBytes int, free func()) (*Memory, error) {
	switch {
	case base == nil || sizeBytes <= 0:
		return nil, errorf(ErrInvalidArgument, "there is no memory in %d bytes at %p", sizeBytes,
			base)
	case isGoMemory(base):
		return nil, errorf(ErrInvalidArgument, "C may not keep Go's memory; use NewMemory")
	}
	m := &Memory{base: base, size: sizeBytes, life: newLifetime()}
	if free != nil {
		m.life.atEnd(func() { shield("a Memory's free function", free) })
	}
	return m, nil
}

// isGoMemory tells whether a pointer is to Go's memory, and not pinned. Only cgo's own check knows,
// and it answers by panicking.
func isGoMemory(pointer unsafe.Pointer) (isGo bool) {
	defer func() { isGo = recover() != nil }()
	C.kvsafe_go_look_at(unsafe.Pointer(&pointer))
	return false
}

// Bytes gives the whole block, which must be in host memory. It is valid until the block is freed.
func (m *Memory) Bytes() []byte { return unsafe.Slice((*byte)(m.base), m.size) }

// Close gives up the host's own hold on the block. It may come as soon as that has been adopted.
func (m *Memory) Close() error {
	if m.life != nil {
		m.close.Do(m.life.release)
	}
	return nil
}

// lendTo keeps the block, and keeps others from it, until life ends.
func (m *Memory) lendTo(life *lifetime) {
	if m.adopter.Load() == life { // Its planes share the block.
		return
	}
	if m.life == nil || !m.life.retain() {
		refuse(ErrInvalidHandle, "a plane's Memory has been freed")
	}
	life.atEnd(m.life.release)
	if !m.adopter.CompareAndSwap(nil, life) {
		const message = "another node or pool uses a plane's Memory; close that first"
		panic(refusal{&Error{Code: ErrInvalidState, Message: message, Retryable: true}})
	}
	life.atEnd(func() { m.adopter.Store(nil) })
}
