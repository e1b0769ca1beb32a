package kvsafe

// #include <kvsafe.h>
import "C"

// LogLevel says how grave a line of the log is.
type LogLevel uint32

// The gravest is first.
const (
	LogError   LogLevel = C.KVSAFE_LOG_ERROR
	LogWarning LogLevel = C.KVSAFE_LOG_WARNING
	LogInfo    LogLevel = C.KVSAFE_LOG_INFO
)

// String gives the level's name in lower case, such as "warning".
func (l LogLevel) String() string {
	switch l {
	case LogError:
		return "error"
	case LogWarning:
		return "warning"
	case LogInfo:
		return "info"
	}
	return "unknown"
}

// LogFunc receives a line of the log, which never holds prompt text, tokens or keys. It runs on the
// library's threads, so it must return quickly, and must not call this package.
type LogFunc func(level LogLevel, message string)
