package progress

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/kube"
	"github.com/davit/davit/release"
	"github.com/davit/davit/wait"
)

// screen is a display whose frames the test draws.
type screen struct {
	*Display
	lines *strings.Builder
	stack string
}

func newScreen(t *testing.T, live bool) screen {
	lines := &strings.Builder{}
	d := New(t.Context(), lines)
	if d.Stop(); live {
		d.live = &frame{fd: -1, began: time.Now()}
	}
	return screen{Display: d, lines: lines}
}

func (s screen) send(cluster, name string, e release.Event) {
	e.Stack, e.Cluster, e.Key, e.Operation = s.stack, cluster, release.Key{Namespace: "shop", Name: name}, release.OperationUpgrade
	s.Event(e)
}

// frame returns the heading, without its spinner and clock, and the rows.
func (s screen) frame() []string {
	text := strings.NewReplacer("\x1b[?7l", "", "\x1b[?7h\n", "", "\n  ", "\n").Replace(s.live.draw(s.whole, s.releases))
	if s.live.height = 0; text == "" {
		return nil
	}
	lines := strings.Split(text, "\n")
	lines[0] = lines[0][strings.Index(lines[0], " ")+1 : strings.LastIndex(lines[0], " (")]
	return lines
}

var (
	planned  = release.Event{Type: release.EventPlanned}
	finished = release.Event{Type: release.EventFinished}
)

func state(s wait.State, message string) release.Event {
	return release.Event{Type: release.EventProgress, Ref: kube.Ref{Kind: "Pod", Name: "p"}, State: s, Message: message}
}

func TestAStackHasALineForEachRelease(t *testing.T) {
	s := newScreen(t, true)
	s.stack = "all"
	s.send("eu", "db", release.Event{Type: release.EventWarning, Message: "mind\x1b[2J"})
	assert.Empty(t, s.frame(), "an approval may be asking the user")
	s.send("", "all", planned)
	for _, cluster := range []string{"eu", "us", "asia"} {
		s.send(cluster, "db", planned)
		s.send(cluster, "db", state(wait.Progressing, "pulling"))
	}
	s.send("eu", "db", state(wait.Ready, ""))
	s.send("eu", "db", finished)
	s.send("asia", "db", release.Event{Type: release.EventFinished, Err: errors.New("no")})
	s.send("eu", "web", planned)
	assert.Equal(t, []string{
		"upgrade stack shop/all: 2 running, 1 done",
		"shop/db on us: waiting for 1: Pod/p: pulling", "shop/web on eu: upgrade", "shop/db on asia: failed", "shop/db on eu: done",
	}, s.frame())
	assert.Equal(t, "shop/db on eu: Warning: mind\nshop/db on eu: ready Pod/p\nshop/db on eu: done\nshop/db on asia: failed\n", s.lines.String())

	s.send("us", "db", finished)
	s.send("eu", "web", finished)
	s.send("", "all", finished)
	assert.Empty(t, s.frame())
}

func TestOneReleaseShowsItsObjects(t *testing.T) {
	s := newScreen(t, true)
	s.send("", "db", planned)
	s.send("", "db", state(wait.Progressing, "pulling"))
	assert.Equal(t, []string{"upgrade shop/db: waiting for 1", "Pod/p: pulling"}, s.frame())
	for i := range maxReleases + 4 {
		s.send("", fmt.Sprint("r", i), planned)
	}
	frame := s.frame()
	assert.Equal(t, []string{"35 running, 0 done", "shop/db: waiting for 1: Pod/p: pulling"}, frame[:2])
	assert.Equal(t, []string{"and 5 more"}, frame[1+maxReleases:])
}

func TestPlainLinesNameTheReleaseOnceThereAreSeveral(t *testing.T) {
	s := newScreen(t, false)
	s.send("", "db", planned)
	s.send("", "db", state(wait.Progressing, "pulling"))
	s.send("", "web", planned)
	s.send("", "web", state(wait.Ready, ""))
	s.send("", "db", state(wait.Ready, ""))
	assert.Equal(t, "waiting Pod/p: pulling\nshop/db: ready Pod/p\n", s.lines.String())
}

func TestItLinksNoSourceAndNoCommand(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(deps), "davit/release")
	assert.NotRegexp(t, `helm\.sh|spf13/cobra|cuelang`, string(deps))
}
