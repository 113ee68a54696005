package cli_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/davit/davit/internal/testcluster"
)

// onTerminal runs a command on a pseudo-terminal 60 columns wide, and returns what it sent.
// It calls then once the command has sent the text after.
func (u user) onTerminal(after string, then func(), args ...string) string {
	t := u.t
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer func() { _ = screen.Close() }()
	fd := int(screen.Fd())
	require.NoError(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	require.NoError(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 60}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)

	cmd := u.tree()
	cmd.SetArgs(u.with("--timeout", "1m").with(args...).flags)
	cmd.SetOut(terminal)
	cmd.SetErr(terminal)
	done := make(chan error, 1)
	go func() {
		defer func() { _ = terminal.Close() }()
		done <- cmd.ExecuteContext(t.Context())
	}()
	var sent strings.Builder
	then = sync.OnceFunc(then)
	for buffer := make([]byte, 4096); ; {
		n, err := screen.Read(buffer)
		if err != nil { // the command has ended
			break
		}
		if sent.Write(buffer[:n]); strings.Contains(sent.String(), after) {
			then()
		}
	}
	require.NoError(t, <-done, sent.String())
	return sent.String()
}

// It is not parallel, because it sets TERM and NO_COLOR.
func TestTerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "")
	u := online(t)
	app := u.app(deployment("web", testcluster.ImageHeld))
	const colour, erase = `\x1b\[\d+m`, "\x1b[J"
	assert.Contains(t, u.onTerminal("", func() {}, "plan", "web", app), "\x1b[32m+ Deployment/")

	t.Setenv("NO_COLOR", "1")
	assert.NotContains(t, u.onTerminal("", func() {}, "plan", "web", app), "\x1b[32m")
	start := func() { u.cluster.Behave(t, u.namespace, "app=web", testcluster.ImageReady) }
	sent := u.onTerminal("waiting for 1", start, "install", "web", app)
	assert.NotRegexp(t, colour, sent)
	assert.Regexp(t, `\n  Deployment/.{46}…\x1b`, sent, "a line of the display fits the width")
	last := sent[strings.LastIndex(sent, erase):]
	assert.Contains(t, last, "STATUS: deployed")
	assert.NotContains(t, last, "waiting for", "the display is gone before the result")
}

func TestWaitShowsAnObjectThatIsStillToCome(t *testing.T) {
	t.Setenv("TERM", "xterm")
	u := online(t)
	sent := u.onTerminal("waiting for 1", func() { u.ok("install", "web", u.app(configMap("late", "1"))) }, "wait", "cm/late")
	assert.Regexp(t, `/late +ready`, sent)
}
