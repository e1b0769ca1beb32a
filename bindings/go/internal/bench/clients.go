package main

// #cgo pkg-config: kvsafe
// #include <stdlib.h>
// #include "raw.h"
import "C"

import (
	"context"
	"io"
	"log"
	"sync"
	"sync/atomic"
	"unsafe"

	"kvsafe.invalid/kvsafe"
)

const maxStreams = C.RAW_MAX_STREAMS

// client is a node with the trivial runner, and one way of using it.
type client interface {
	submit(streams, tokens int)
	isIdle() bool
	read() (textBytes int)
	close()
}

// rawClient reads every stream on one thread, which blocks in the library.
type rawClient struct{ raw C.raw_client }

func openRaw(tokenizerFolder string) *rawClient {
	c, folder := new(rawClient), C.CString(tokenizerFolder)
	defer C.free(unsafe.Pointer(folder))
	c.check(C.raw_open(&c.raw, folder))
	return c
}

func (c *rawClient) check(code C.kvsafe_code) {
	if code != C.KVSAFE_OK {
		log.Fatal(C.GoString(&c.raw.error.message[0]))
	}
}

func (c *rawClient) submit(streams, tokens int) {
	c.check(C.raw_submit(&c.raw, C.size_t(streams), C.uint64_t(tokens)))
}

func (c *rawClient) isIdle() bool {
	var active C.uint64_t
	c.check(C.raw_count_active(&c.raw, &active))
	return active == 0
}

func (c *rawClient) read() int {
	var textBytes C.uint64_t
	c.check(C.raw_read(&c.raw, &textBytes))
	return int(textBytes)
}

func (c *rawClient) close() { C.raw_close(&c.raw) }

// goClient gives each stream a goroutine and a context, as a server would.
type goClient struct {
	node     *kvsafe.Node
	requests []*kvsafe.Request
	cancel   context.CancelFunc
}

func openGo(tokenizerFolder string) *goClient {
	tokenizer := must(kvsafe.OpenTokenizer(tokenizerFolder))
	defer tokenizer.Close()
	config := kvsafe.NodeConfig{CRunner: unsafe.Pointer(C.raw_runner()), Tokenizer: tokenizer}
	return &goClient{node: must(kvsafe.NewNode(config))}
}

func (c *goClient) submit(streams, tokens int) {
	ctx, cancel := context.WithCancel(context.Background())
	c.requests, c.cancel = nil, cancel
	for i := 0; i < streams; i++ {
		request := must(c.node.Submit(ctx, []uint32{0}, kvsafe.RequestOptions{MaxTokens: tokens}))
		c.requests = append(c.requests, request)
	}
}

func (c *goClient) isIdle() bool { return must(c.node.Stats()).RequestsActive == 0 }

func (c *goClient) read() int {
	defer c.cancel()
	var readers sync.WaitGroup
	var textBytes atomic.Int64
	for _, request := range c.requests {
		readers.Add(1)
		go func(request *kvsafe.Request) {
			defer readers.Done()
			defer request.Close()
			textBytes.Add(readStream(request))
		}(request)
	}
	readers.Wait()
	return int(textBytes.Load())
}

func readStream(request *kvsafe.Request) (textBytes int64) {
	for {
		token, err := request.Recv()
		if err == io.EOF {
			return textBytes
		}
		check(err)
		textBytes += int64(len(token.Text))
	}
}

func (c *goClient) close() { check(c.node.Close()) }
