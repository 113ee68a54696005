//go:build unix

package cli

import (
	"context"
	"io"
	"os"

	"github.com/pkg/errors"
	"golang.org/x/sys/unix"
)

// pollMilliseconds is how long a wait for input may take to notice that it is stopped.
const pollMilliseconds = 50

// awaitInput waits until a read of in would not block, or ctx ends. It returns false at once if it cannot tell.
func awaitInput(ctx context.Context, in io.Reader) bool {
	f, ok := in.(*os.File)
	if !ok {
		return false
	}
	conn, err := f.SyscallConn()
	if err != nil {
		return false
	}
	var failure error
	err = conn.Control(func(fd uintptr) {
		for ready := 0; ready <= 0 && failure == nil && ctx.Err() == nil; {
			if ready, failure = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, pollMilliseconds); errors.Is(failure, unix.EINTR) {
				failure = nil
			}
		}
	})
	return err == nil && failure == nil
}
