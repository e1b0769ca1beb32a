package kvsafe_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unsafe"

	"kvsafe.invalid/kvsafe"
)

// withEmulatedGPU tells whether the test can go on. If not, it has run it in a process that can,
// since the loader reads its path only at the start.
func withEmulatedGPU(t *testing.T) bool {
	doubles, path := prerequisite(t, "KVSAFE_TEST_DOUBLES"), os.Getenv("LD_LIBRARY_PATH")
	if strings.HasPrefix(path, doubles+":") {
		return true
	}
	command := exec.Command(os.Args[0], "-test.v", "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
	command.Env = append(os.Environ(), "LD_LIBRARY_PATH="+doubles+":"+path)
	text, err := command.CombinedOutput()
	if err != nil || !strings.Contains(string(text), "--- PASS") {
		t.Fatalf("%v\n%s", err, text)
	}
	return false
}

func TestABatchJudgesEachRoundOnTheDevice(t *testing.T) {
	if !withEmulatedGPU(t) {
		return
	}
	const legacyStream kvsafe.Stream = 1 // As a pointer, Go would abort on it.
	config := poolConfig()
	config.Device = "cuda:0"
	pool, scratch := own(t, must(kvsafe.NewPool(config))), own(t, must(kvsafe.NewPool(config)))
	equal(t, must(pool.Plane(0)).Bytes(), nil)
	batch := own(t, must(pool.NewBatch(2)))

	var rows []kvsafe.Row
	var pages []uint32
	for i := 0; i < 2; i++ {
		lease := claim(t, pool)
		check(must(lease.PinWrite(kvsafe.Region{}, legacyStream)).Commit())
		rows = append(rows, kvsafe.Row{Lease: lease, PositionCount: 40})
		pages = append(pages, must(lease.Pages(0))...)
	}
	manifest := must(own(t, must(rows[0].Lease.Seal(kvsafe.Region{},
		legacyStream))).Manifest(background))
	equal(t, len(manifest) > 0, true)

	// Another pool lends the device's memory, which under the emulator the host can write.
	good, bad := must(scratch.Plane(0)).Base, must(scratch.Plane(1)).Base
	copy(unsafe.Slice((*uint32)(good), 6), pages)
	pages[4] = pages[1]
	copy(unsafe.Slice((*uint32)(bad), 6), pages)
	round := func(tables unsafe.Pointer) *kvsafe.Round {
		check(batch.Begin(rows, legacyStream))
		check(batch.Check(0, tables, 3, legacyStream))
		return must(batch.End())
	}
	round(good) // Its verdicts must not be taken for the next one's.
	failed, passed := round(bad), round(good)
	check(passed.Wait(background))
	var wrong *kvsafe.StepError
	fails(t, failed.Wait(background), kvsafe.ErrOwnership)
	equal(t, errors.As(failed.Wait(background), &wrong), true)
	equal(t, wrong.Verdicts, []kvsafe.Code{kvsafe.OK, kvsafe.ErrOwnership})

	fails(t, batch.Check(0, unsafe.Pointer(&pages[0]), 3, 0), kvsafe.ErrInvalidArgument,
		"Go's memory")
}
