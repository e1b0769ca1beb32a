package kvsafe_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"kvsafe.invalid/kvsafe"
)

// startPrefill runs the kvsafe command. Stopping it gives its last totals.
func startPrefill(t *testing.T, model, key string) (address string, stop func() map[string]any) {
	command := exec.Command("kvsafe", "prefill", "--model", model, "--key-file", key,
		"--listen", "127.0.0.1:0", "--threads", "1", "--pool-tokens", "1024")
	command.Stderr = os.Stderr
	lines := bufio.NewReader(must(command.StdoutPipe()))
	check(command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	address = strings.TrimPrefix(strings.TrimSpace(must(lines.ReadString('\n'))), "listening on ")
	return address, func() (totals map[string]any) {
		check(command.Process.Signal(syscall.SIGTERM))
		check(json.NewDecoder(lines).Decode(&totals))
		return totals
	}
}

func TestARealModelAcrossTwoProcesses(t *testing.T) {
	model, key := prerequisite(t, "KVSAFE_TEST_MODEL"), newKey(t)
	const text = "The lighthouse keeper climbed the stairs every night, and " +
		"every night she counted them, until one day"
	var want struct {
		Tokens   []uint32
		Logprobs []float32
		Text     string
	}
	check(json.Unmarshal([]byte(stdoutOf(t, "kvsafe", "generate", "--model", model, "--prompt",
		text, "--max-tokens", "12", "--threads", "1", "--pool-tokens", "1024", "--json")), &want))
	equal(t, len(want.Tokens), 12)

	address, stopPrefill := startPrefill(t, model, key)
	tokenizer := own(t, must(kvsafe.OpenTokenizer(model)))
	var loaded kvsafe.Progress
	node := own(t, must(kvsafe.NewNode(kvsafe.NodeConfig{
		ModelPath:  model,
		Tokenizer:  tokenizer,
		Network:    kvsafe.Network{KeyFile: key},
		Threads:    1,
		PoolTokens: 1024,
		OnProgress: func(progress kvsafe.Progress) { loaded = progress },
	})))
	equal(t, loaded.Total > 0 && loaded.Done == loaded.Total, true)

	prompt := must(tokenizer.Encode(text, 0))
	options := kvsafe.RequestOptions{MaxTokens: 12, Prefill: must(node.AddPrefill(address))}
	request, reply := submit(t, node, prompt, options), ""
	for i, id := range want.Tokens {
		token := must(request.Recv())
		equal(t, token.ID, id)
		equal(t, token.Logprob, want.Logprobs[i])
		reply += token.Text
	}
	equal(t, errorOf(request.Recv()), io.EOF)
	equal(t, reply, want.Text)
	plan := must(kvsafe.PlanNode(kvsafe.NodeConfig{ModelPath: model}, 2, 0))
	equal(t, plan.PoolTokens, 2*node.Info().ContextTokens)
	equal(t, must(request.Wait()).KVBytesVerified, uint64(len(prompt)-1)*plan.TokenBytes)

	stop := must(tokenizer.Decode(want.Tokens[2:4]))
	options.StopStrings = []string{"never said", stop}
	var stopped strings.Builder
	request = own(t, must(node.SubmitText(background, text, options)))
	equal(t, must(request.WriteTo(&stopped)), int64(strings.Index(reply, stop)))
	equal(t, stopped.String(), reply[:strings.Index(reply, stop)])
	equal(t, must(request.Wait()).StopString, 2)

	becomesIdle(t, node)
	equal(t, stopPrefill()["pages_in_use"], any(0.0))
	var gone *kvsafe.Error
	equal(t, errors.As(errorOf(submit(t, node, prompt, options).Recv()), &gone), true)
	equal(t, gone.State == kvsafe.StateRejected && gone.Retryable, true)
}

func TestText(t *testing.T) {
	tokenizer := own(t, must(kvsafe.OpenTokenizer(prerequisite(t, "KVSAFE_TEST_MODEL"))))
	dense, sparse := strings.Repeat("\x01\x02", 100), strings.Repeat("=", 500)
	for _, text := range []string{"", "nul\x00, naïve", dense, sparse} {
		equal(t, must(tokenizer.Decode(must(tokenizer.Encode(text, 0)))), text)
	}
	equal(t, must(tokenizer.Encode("<|endoftext|>", kvsafe.EncodeBare)), []uint32{50256})
	equal(t, len(must(tokenizer.Encode("<|endoftext|>", kvsafe.EncodeLiteral))) > 1, true)
	fails(t, errorOf(tokenizer.Encode("\xff", 0)), kvsafe.ErrInvalidPrompt)

	// This token's text takes two events. With a NUL between, some pair falls across two polls.
	cycle := []uint32{35496, must(tokenizer.Encode("\x00", 0))[0]}
	texts := []string{must(tokenizer.Decode(cycle[:1])), "\x00"}
	equal(t, len(texts[0]), 128)
	runner := toyRunner()
	runner.VocabSize, runner.Run = 50257, func(step []kvsafe.Sequence) error {
		logits := step[0].Logits
		copy(logits, make([]float32, len(logits)))
		logits[cycle[step[0].FirstPosition%2]] = 1
		return nil
	}
	node := toyNode(t, kvsafe.NodeConfig{Runner: runner, Tokenizer: tokenizer})
	request := submit(t, node, []uint32{1}, kvsafe.RequestOptions{MaxTokens: 140})
	becomesIdle(t, node)
	for i := 0; i < 140; i++ {
		equal(t, must(request.Recv()).Text, texts[i%2])
	}
}
