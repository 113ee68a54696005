//go:build unix

package cli_test

import (
	"context"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/contrib/cli"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/storage"
)

// The pipe blocks, like one that a process inherits, so closing it would not end a read.
func TestStoppingLeavesNoReadOfTheStandardInputBehind(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"template", "web", "-"}, {"template", "web", chart, "-f", "-"}, {"backup", "import", "nightly", "-"}} {
		var fds [2]int
		require.NoError(t, syscall.Pipe(fds[:]))
		stdin, keyboard := os.NewFile(uintptr(fds[0]), "stdin"), os.NewFile(uintptr(fds[1]), "keyboard")
		_, err := keyboard.WriteString("k")
		require.NoError(t, err)

		cmd := cli.New(cli.WithStorage(storage.Memory()), cli.WithConfig(func() (*rest.Config, error) { return &rest.Config{Host: "https://127.0.0.1:0"}, nil }))
		cmd.SetArgs(args)
		cmd.SetIn(stdin)
		cmd.SetErr(io.Discard)
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- cmd.ExecuteContext(ctx) }()
		testcluster.Eventually(t, "the command to read", func() bool {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fds[0]), Events: unix.POLLIN}}, 0)
			return err == nil && ready == 0
		})
		cancel()
		require.ErrorIs(t, <-done, context.Canceled, args)

		_, err = keyboard.WriteString("for the next reader")
		require.NoError(t, err)
		require.NoError(t, keyboard.Close())
		left, err := io.ReadAll(stdin)
		require.NoError(t, err)
		assert.Equal(t, "for the next reader", string(left), args)
		require.NoError(t, stdin.Close())
	}
}
