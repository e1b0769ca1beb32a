package kvsafe

// #cgo pkg-config: kvsafe
// #include "bridge.h"
import "C"

// Version gives the version of the library that is loaded, such as "1.2.3".
func Version() string { return C.GoString(C.kvsafe_version()) }

// VersionNumber gives the same as one number: 1.2.3 is 1002003.
func VersionNumber() int { return int(C.kvsafe_version_number()) }

// CheckFeature gives nil if an optional part is present: "cuda", "nccl" or "verbs". There may still
// be no device. Otherwise it gives [ErrUnsupported], and says what is missing. It blocks a thread
// while it loads the module.
func CheckFeature(name string) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_feature_check(c.string("name", name), c.err)
	})
}

var loadedVersion = VersionNumber()

// checkVersion refuses an older library. The loader notices one only if it lacks a function, and
// one that lacks a field would leave that zero.
func checkVersion() {
	const oldest = C.KVSAFE_GO_OLDEST
	if loadedVersion < oldest {
		refuse(ErrUnsupported, "libkvsafe %s is too old; install %d.%d or later", Version(),
			oldest/1_000_000, oldest/1_000%1_000)
	}
}
