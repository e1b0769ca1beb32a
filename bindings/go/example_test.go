package kvsafe_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"kvsafe.invalid/kvsafe"
)

// This streams a checkpoint's reply to the terminal.
func Example() {
	const model = "models/distilgpt2"
	tokenizer, err := kvsafe.OpenTokenizer(model)
	if err != nil {
		log.Fatal(err)
	}
	defer tokenizer.Close()
	node, err := kvsafe.NewNode(kvsafe.NodeConfig{ModelPath: model, Tokenizer: tokenizer})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	options := kvsafe.RequestOptions{MaxTokens: 32}
	request, err := node.SubmitText(context.Background(), "Once upon a time", options)
	if err != nil {
		log.Fatal(err)
	}
	defer request.Close()
	if _, err := request.WriteTo(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// This runner needs no KV: it only counts.
func ExampleRunner() {
	node, err := kvsafe.NewNode(kvsafe.NodeConfig{Runner: &kvsafe.Runner{
		ModelID:       "counter",
		Layout:        kvsafe.Layout{Planes: []kvsafe.Plane{{DType: kvsafe.U8, HeadSize: 1}}},
		VocabSize:     10,
		ContextTokens: 64,
		StopTokens:    []uint32{9},
		Run: func(step []kvsafe.Sequence) error {
			for _, s := range step {
				next := int(s.Tokens[len(s.Tokens)-1]) + 1
				for id := range s.Logits {
					s.Logits[id] = -float32((id - next) * (id - next))
				}
			}
			return nil
		},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	request, err := node.Submit(context.Background(), []uint32{4, 5}, kvsafe.RequestOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer request.Close()
	for {
		token, err := request.Recv()
		if err == io.EOF {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		fmt.Print(token.ID, " ")
	}
	outcome, _ := request.Wait()
	fmt.Println(outcome.State, outcome.Reason)
	// Output: 6 7 8 9 finished stop
}

// A server can choose its status line before it sends anything.
func ExampleRequest_WaitAccepted() {
	node, err := kvsafe.NewNode(kvsafe.NodeConfig{Runner: toyRunner(), ContextTokens: 64})
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()
	request, err := node.Submit(context.Background(), make([]uint32, 65), kvsafe.RequestOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer request.Close()

	var failure *kvsafe.Error
	switch err := request.WaitAccepted(); {
	case err == nil:
		fmt.Println(200)
	case errors.Is(err, kvsafe.ErrContextExceeded):
		fmt.Println(400)
	case errors.As(err, &failure) && failure.Retryable:
		fmt.Println(429)
	default:
		fmt.Println(500)
	}
	// Output: 400
}

// An engine that gives one request another's page is stopped before its kernels run.
func ExamplePool_PinStep() {
	cache, err := kvsafe.NewMemory(8 * 16)
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close()
	pool, err := kvsafe.NewPool(kvsafe.PoolConfig{
		Layout: kvsafe.Layout{
			Planes:    []kvsafe.Plane{{Memory: cache, DType: kvsafe.U8, HeadSize: 1}},
			PageCount: 8,
		},
		ModelID:        "my-model@v1",
		ContextTokens:  128,
		HostPicksPages: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	var rows []kvsafe.Row
	for page, tenant := range []string{"alice", "bob"} {
		lease, err := pool.Claim(kvsafe.Scope{Tenant: tenant}, []uint32{1, 2, 3})
		if err != nil {
			log.Fatal(err)
		}
		defer lease.Close()
		if err := lease.AddPages(0, []uint32{uint32(page)}, 0); err != nil {
			log.Fatal(err)
		}
		rows = append(rows, kvsafe.Row{Lease: lease, TokenCount: 3})
	}

	_, err = pool.PinStep(rows, []kvsafe.Tables{{Pages: []uint32{0, 0}, RowEntries: 1}}, 0)
	if wrong := new(kvsafe.StepError); errors.As(err, &wrong) {
		fmt.Println(wrong.Verdicts)
	}
	// Output: [ok ownership]
}
