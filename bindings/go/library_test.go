package kvsafe_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"kvsafe.invalid/kvsafe"
)

func TestTheLibraryTellsItsVersionAndItsFeatures(t *testing.T) {
	number := kvsafe.VersionNumber()
	equal(t, kvsafe.Version(), fmt.Sprintf("%d.%d.%d", number/1e6, number/1e3%1e3, number%1e3))
	fails(t, kvsafe.CheckFeature("telepathy"), kvsafe.ErrUnsupported, "telepathy")
}

// The package uses all of the header, so it needs the release that it is part of.
func TestTheBridgeAsksForThisRelease(t *testing.T) {
	bridge, release := string(must(os.ReadFile("bridge.h"))), kvsafe.VersionNumber()/1e3
	number := fmt.Sprintf("KVSAFE_GO_OLDEST %d000\n", release)
	words := fmt.Sprintf(" %d.%d or later", release/1e3, release%1e3)
	equal(t, strings.Contains(bridge, number) && strings.Contains(bridge, words), true)
}
