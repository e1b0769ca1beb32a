package kvsafe_test

import (
	"context"
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"kvsafe.invalid/kvsafe"
)

var background = context.Background()

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func errorOf[T any](_ T, err error) error { return err }

// own closes something when the test ends.
func own[T io.Closer](t *testing.T, value T) T {
	t.Cleanup(func() { check(value.Close()) })
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

// fails checks an error's kind, and that it says each of the words.
func fails(t *testing.T, err, target error, words ...string) *kvsafe.Error {
	t.Helper()
	var detail *kvsafe.Error
	if !errors.Is(err, target) || !errors.As(err, &detail) {
		t.Fatalf("got error %v, want %v", err, target)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("%q does not say %q", err, word)
		}
	}
	return detail
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

// withEnoughTime gives try a context that is to end with cause. If that is its deadline, and try
// says that this came before the point to be tested, it tries again with a later one.
func withEnoughTime(t *testing.T, cause error, try func(ctx context.Context, cancel func()) bool) {
	t.Helper()
	timeout := time.Minute
	if cause == context.DeadlineExceeded {
		timeout = 50 * time.Millisecond
	}
	for ; timeout <= time.Minute; timeout *= 2 {
		ctx, cancel := context.WithTimeout(background, timeout)
		defer cancel()
		if try(ctx, cancel) {
			return
		}
	}
	t.Fatal("it never got far enough")
}

type statser interface{ Stats() (kvsafe.Stats, error) }

func becomesIdle(t *testing.T, owners ...statser) {
	t.Helper()
	for _, owner := range owners {
		eventually(t, "every page came back", func() bool {
			stats := must(owner.Stats())
			return stats.PagesInUse == 0 && stats.RequestsActive == 0
		})
	}
}

// leaksNothing checks goroutines and descriptors, after all the cleanups that are added later.
func leaksNothing(t *testing.T) {
	descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	descriptors() // The runtime opens its poller on first use.
	files, goroutines := descriptors(), waitingIn("kvsafe.invalid/kvsafe.")
	t.Cleanup(func() {
		eventually(t, "every goroutine ended", func() bool {
			return waitingIn("kvsafe.invalid/kvsafe.") <= goroutines
		})
		eventually(t, "every descriptor was closed", func() bool { return descriptors() <= files })
	})
}

// waitingIn counts the goroutines that are inside a function whose name has this prefix.
func waitingIn(prefix string) (count int) {
	records := make([]runtime.StackRecord, runtime.NumGoroutine()+100)
	n, ok := runtime.GoroutineProfile(records)
	if !ok {
		return waitingIn(prefix)
	}
	for _, record := range records[:n] {
		for _, pc := range record.Stack() {
			if strings.HasPrefix(runtime.FuncForPC(pc-1).Name(), prefix) {
				count++
				break
			}
		}
	}
	return count
}

func prerequisite(t *testing.T, variable string) string {
	t.Helper()
	value := os.Getenv(variable)
	if value == "" && os.Getenv("CI") != "" {
		t.Fatalf("%s is not set", variable)
	} else if value == "" {
		t.Skipf("%s is not set", variable)
	}
	return value
}

func newKey(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "cluster.key")
	check(kvsafe.GenerateKey(path))
	return path
}

// captureLog gives each entry of the standard logger, which is where panics go.
func captureLog(t *testing.T) <-chan string {
	entries := make(logEntries, 1000)
	log.SetOutput(entries)
	t.Cleanup(func() { log.SetOutput(os.Stderr) })
	return entries
}

type logEntries chan string

func (l logEntries) Write(entry []byte) (int, error) {
	l <- string(entry)
	return len(entry), nil
}

// read gives a reply's tokens, and the error that ended it.
func read(request *kvsafe.Request) (ids []uint32, end error) {
	for {
		token, err := request.Recv()
		if err != nil {
			return ids, err
		}
		ids = append(ids, token.ID)
	}
}

func promptOf(length int, seed uint32) []uint32 {
	prompt := make([]uint32, length)
	for i := range prompt {
		prompt[i] = (seed + uint32(i*i)) % toyVocab
	}
	return prompt
}
