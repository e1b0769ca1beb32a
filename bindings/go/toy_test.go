package kvsafe_test

import (
	"os"
	"path/filepath"
	"testing"

	"kvsafe.invalid/kvsafe"
)

const toyVocab, toyContext = 61, 512

// The toy model's KV is the tokens themselves, and its next token is a hash of them all. So a reply
// is right only if every position reached the right page.
func toyHash(hash uint32, token byte) uint32 { return (hash ^ uint32(token)) * 16777619 }

func toyReply(prompt []uint32, length int) (reply []uint32) {
	hash := uint32(1)
	for _, token := range prompt {
		hash = toyHash(hash, byte(token))
	}
	for len(reply) < length {
		reply = append(reply, hash%toyVocab)
		hash = toyHash(hash, byte(hash%toyVocab))
	}
	return reply
}

func toyRunner() *kvsafe.Runner {
	var cache kvsafe.PlaneView
	var pageTokens int
	slot := func(s *kvsafe.Sequence, position int) *byte {
		return &cache.Head(s.PageTables[0][position/pageTokens], position%pageTokens, 0)[0]
	}
	return &kvsafe.Runner{
		ModelID:       "toy",
		Layout:        kvsafe.Layout{Planes: []kvsafe.Plane{{DType: kvsafe.U8, HeadSize: 1}}},
		VocabSize:     toyVocab,
		ContextTokens: toyContext,
		Attach: func(setup kvsafe.RunnerSetup) error {
			cache, pageTokens = setup.Planes[0], setup.PageTokens
			return nil
		},
		Run: func(step []kvsafe.Sequence) error {
			for i := range step {
				s := &step[i]
				for at, token := range s.Tokens {
					*slot(s, s.FirstPosition+at) = byte(token)
				}
				if s.Logits == nil {
					continue
				}
				hash := uint32(1)
				for position := 0; position < s.FirstPosition+len(s.Tokens); position++ {
					hash = toyHash(hash, *slot(s, position))
				}
				for id := range s.Logits {
					s.Logits[id] = -float32(id) / toyVocab
				}
				s.Logits[hash%toyVocab] = 2
			}
			return nil
		},
	}
}

// toyWith calls before at the start of each step.
func toyWith(before func([]kvsafe.Sequence) error) *kvsafe.Runner {
	runner := toyRunner()
	run := runner.Run
	runner.Run = func(step []kvsafe.Sequence) error {
		if err := before(step); err != nil {
			return err
		}
		return run(step)
	}
	return runner
}

// gatedToy runs no step until the channel is closed.
func gatedToy(gate <-chan struct{}) *kvsafe.Runner {
	return toyWith(func([]kvsafe.Sequence) error {
		<-gate
		return nil
	})
}

func toyNode(t *testing.T, config kvsafe.NodeConfig) *kvsafe.Node {
	if config.Runner == nil {
		config.Runner = toyRunner()
	}
	return own(t, must(kvsafe.NewNode(config)))
}

// toyTokenizer spells token 0 as "word".
func toyTokenizer(t *testing.T) *kvsafe.Tokenizer {
	folder := t.TempDir()
	check(os.WriteFile(filepath.Join(folder, "tokenizer.json"), []byte(`{
	  "model": {"type": "BPE", "vocab": {"word": 0}, "merges": []},
	  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
	  "decoder": {"type": "ByteLevel"}
	}`), 0o600))
	return own(t, must(kvsafe.OpenTokenizer(folder)))
}

// toyPair gives the prefill node's number too.
func toyPair(
	t *testing.T, prefillConfig kvsafe.NodeConfig,
) (decode, prefill *kvsafe.Node, number kvsafe.PrefillID) {
	key := newKey(t)
	prefillConfig.Role = kvsafe.RolePrefill
	prefillConfig.Network = kvsafe.Network{KeyFile: key, ListenAddress: "127.0.0.1:0"}
	prefill = toyNode(t, prefillConfig)
	decode = toyNode(t, kvsafe.NodeConfig{Network: kvsafe.Network{KeyFile: key}})
	return decode, prefill, must(decode.AddPrefill(prefill.Info().Address))
}
