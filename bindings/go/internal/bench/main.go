// Bench measures the time that the binding adds to each token.
//
// A runner in C that computes nothing feeds the same streams to a loop in plain C and to the Go
// API, in alternating runs. It prints a line of JSON for each row, with each run's nanoseconds per
// token.
//
// The node's own threads set the pace, and could hide the reader's work. So the "CPU" rows count
// the time of every thread in the process, and the "backlog" row reads tokens that were all made
// before the clock started, which leaves out the cost of being woken.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// Token 0 has several bytes, since Go makes a string of one without allocating.
const (
	tokenText     = "word"
	tokenizerJSON = `{
  "model": {"type": "BPE", "vocab": {"word": 0, "a": 1, "b": 2, "c": 3}, "merges": []},
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"}
}`
)

type workload struct {
	name            string
	streams, tokens int
	backlog         bool
}

type row struct {
	Name string    `json:"name"`
	Raw  []float64 `json:"raw_ns"`
	Ours []float64 `json:"ours_ns"`
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// run gives nanoseconds per token.
func (w workload) run(c client) (wall, cpu float64) {
	start, startCPU := time.Now(), cpuTime()
	c.submit(w.streams, w.tokens)
	if w.backlog {
		for !c.isIdle() {
			time.Sleep(time.Millisecond)
		}
		start, startCPU = time.Now(), cpuTime()
	}
	textBytes := c.read()
	elapsed, elapsedCPU := time.Since(start), cpuTime()-startCPU
	total := w.streams * w.tokens
	if textBytes != total*len(tokenText) {
		log.Fatalf("%s: %d tokens gave %d bytes of text", w.name, total, textBytes)
	}
	return float64(elapsed) / float64(total), float64(elapsedCPU) / float64(total)
}

func (w workload) compare(raw, ours client, runs int) []row {
	wall, cpu := row{Name: w.name + ", wall"}, row{Name: w.name + ", CPU"}
	for run := -1; run < runs; run++ { // The first only warms up.
		rawWall, rawCPU := w.run(raw)
		ourWall, ourCPU := w.run(ours)
		if run >= 0 {
			wall.Raw, wall.Ours = append(wall.Raw, rawWall), append(wall.Ours, ourWall)
			cpu.Raw, cpu.Ours = append(cpu.Raw, rawCPU), append(cpu.Ours, ourCPU)
		}
	}
	if w.backlog {
		return []row{cpu}
	}
	return []row{wall, cpu}
}

func main() {
	quick := flag.Bool("quick", false, "only show that it runs")
	flag.Parse()
	runs, scale := 11, 100
	if *quick {
		runs, scale = 2, 1
	}

	folder := must(os.MkdirTemp("", "kvsafe-bench"))
	defer os.RemoveAll(folder)
	check(os.WriteFile(filepath.Join(folder, "tokenizer.json"), []byte(tokenizerJSON), 0o600))
	raw, ours := openRaw(folder), openGo(folder)
	defer raw.close()
	defer ours.close()

	output := json.NewEncoder(os.Stdout)
	for _, w := range []workload{
		{name: "1 stream", streams: 1, tokens: 100 * scale},
		{name: "64 streams", streams: maxStreams, tokens: 20 * scale},
		{name: "backlog of 64 streams", streams: maxStreams, tokens: 10 * scale, backlog: true},
	} {
		for _, row := range w.compare(raw, ours, runs) {
			check(output.Encode(row))
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
