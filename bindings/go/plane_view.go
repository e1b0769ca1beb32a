package kvsafe

// #include <kvsafe.h>
import "C"

import "unsafe"

// PlaneView is where a plane lies, with every default filled in.
type PlaneView struct {
	Base      unsafe.Pointer // On the pool's device. Nil if another pipeline stage holds the plane.
	DType     DType
	HeadSize  int
	HeadCount int
	Group     int

	PageStride  int
	TokenStride int
	HeadStride  int

	hostBytes int
}

// Bytes gives all that the plane spans, or nil if that is not in host memory.
func (v PlaneView) Bytes() []byte {
	if v.hostBytes == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(v.Base), v.hostBytes)
}

// Head gives the elements of one head of one slot, in host memory.
func (v PlaneView) Head(page uint32, slot, head int) []byte {
	from := int(page)*v.PageStride + slot*v.TokenStride + head*v.HeadStride
	to := from + v.HeadSize*v.DType.size()
	return v.Bytes()[from:to:to]
}

func viewOf(raw *C.kvsafe_plane, onHost bool) PlaneView {
	view := PlaneView{
		Base:        raw.base,
		DType:       DType(raw.dtype),
		HeadSize:    int(raw.head_size),
		HeadCount:   int(raw.head_count),
		Group:       int(raw.group),
		PageStride:  int(raw.page_stride),
		TokenStride: int(raw.token_stride),
		HeadStride:  int(raw.head_stride),
	}
	if onHost && raw.base != nil {
		view.hostBytes = int(raw.size_bytes)
	}
	return view
}

func isHost(device string) bool { return device == "" || device == "cpu" }
