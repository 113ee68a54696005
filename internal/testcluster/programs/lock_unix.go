//go:build unix

package programs

import (
	"context"
	"os"
	"syscall"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/retry"
)

// lock takes a lock that the system frees if the process dies.
func lock(ctx context.Context, path string) (unlock func(), err error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = f.Close() }
	held := func(err error) bool { return errors.Is(err, syscall.EWOULDBLOCK) }
	if err := retry.While(ctx, held, func() error { return syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) }); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}
