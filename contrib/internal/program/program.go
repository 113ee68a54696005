// Package program runs a program that the user has installed.
package program

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/pkg/errors"
)

// Run runs name from PATH, with env added to this process's environment, and returns its standard output. An error has
// the end of its standard error.
func Run(ctx context.Context, name string, stdin []byte, env []string, args ...string) ([]byte, error) {
	const mostSaid = 2 << 10
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = bytes.NewReader(stdin), &stdout, &stderr, append(os.Environ(), env...)
	cmd.WaitDelay = time.Second // a key agent that it starts may keep the pipes open
	switch err := cmd.Run(); {
	case ctx.Err() != nil:
		return nil, errors.Wrap(context.Cause(ctx), name)
	case errors.Is(err, exec.ErrNotFound):
		return nil, errors.Wrapf(exec.ErrNotFound, "install the program %s", name)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		said := strings.Join(strings.Fields(stderr.String()), " ")
		return nil, errors.Errorf("%s failed (%v): %s", name, err, strings.ToValidUTF8(said[max(0, len(said)-mostSaid):], ""))
	}
	return stdout.Bytes(), nil
}
