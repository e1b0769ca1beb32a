package kvsafe

// #include <kvsafe.h>
import "C"

// NodeEventKind says what a [NodeEvent] reports. Skip kinds that you do not know.
type NodeEventKind uint32

const (
	// PageStored says that the cache now has PageHash.
	PageStored NodeEventKind = C.KVSAFE_EVENT_PAGE_STORED
	// PageRemoved says that it no longer has.
	PageRemoved NodeEventKind = C.KVSAFE_EVENT_PAGE_REMOVED
	// Audit says that a guard has tripped. It never holds any content.
	Audit NodeEventKind = C.KVSAFE_EVENT_AUDIT
)

// NodeEvent is something that happened to a node itself.
type NodeEvent struct {
	Kind     NodeEventKind
	Sequence uint64 // It counts from 1. A gap means that OnEvent fell behind, and some were lost.

	PageHash   uint64 // As from Scope.HashPages.
	ParentHash uint64 // That of the page before it, or 0 for a prompt's first.

	// Only an Audit has these.

	Reason    Code
	Message   string
	RequestID uint64
	TraceID   TraceID
}

func nodeEventOf(event *C.kvsafe_event) NodeEvent {
	return NodeEvent{
		Kind:       NodeEventKind(event.kind),
		Sequence:   uint64(event.sequence),
		PageHash:   uint64(event.page_hash),
		ParentHash: uint64(event.parent_hash),
		Reason:     Code(event.reason),
		Message:    goString(event.message[:]),
		RequestID:  uint64(event.request_id),
		TraceID:    traceOf(event),
	}
}

// relayEvents gives a queue whose events go to onEvent until life ends. It is apart from the
// requests' queue, so that a slow listener cannot fail them.
func relayEvents(life *lifetime, onEvent func(NodeEvent)) C.kvsafe_queue {
	if onEvent == nil {
		return C.kvsafe_queue{}
	}
	id, stop, _ := listen(func(event *C.kvsafe_event) {
		shield("OnEvent", func() { onEvent(nodeEventOf(event)) })
	})
	life.atEnd(stop)
	return id
}

// relayProgress gives a queue whose events have all gone to onProgress when the call is over.
func relayProgress(c *call, onProgress func(Progress)) C.kvsafe_queue {
	if onProgress == nil {
		return C.kvsafe_queue{}
	}
	id, stop, stopped := listen(func(event *C.kvsafe_event) {
		shield("OnProgress", func() { onProgress(progressOf(event)) })
	})
	c.afterwards(func() {
		stop()
		<-stopped
	})
	return id
}
