//go:build unix

package child

import (
	"syscall"
	"time"
)

// cpuTime returns the processor time that the process has used. Unlike a clock, a busy machine does not change it.
func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for wrong arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
