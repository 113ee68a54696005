//go:build unix

package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// launcher becomes the program, after forking a watchdog that reads the lifeline. Only the tether's process writes to
// that pipe, so the read ends when it closes the pipe or dies, in whatever way. Opening the pipe both ways first keeps
// the second open from blocking if that has already happened. The watchdog's process group reserves the program's id;
// without a group of its own (envtest runs --help so) the id could be reused, and there is no watchdog.
const launcher = `#!/bin/sh
dir=%s
if kill -s 0 -- -$$ 2>/dev/null; then
	(
		(exec 3<>"$dir/lifeline" 4<"$dir/lifeline" 3>&-; read -r _ <&4)
		kill -9 $$
		rm -rf "$dir"
	) </dev/null >/dev/null 2>&1 &
fi
exec %s "$@"
`

// NewTether makes a tether and its folder.
func NewTether() (*Tether, error) {
	dir, err := os.MkdirTemp("", "davit-test-")
	if err != nil {
		return nil, err
	}
	t := &Tether{Dir: dir}
	path := filepath.Join(dir, "lifeline")
	if err = syscall.Mkfifo(path, 0o600); err == nil {
		t.lifeline, err = os.OpenFile(path, os.O_RDWR, 0)
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return nil, err
	}
	return t, nil
}

// Launcher returns a script that runs program on the tether, for libraries that start a process themselves.
// They must give it a process group of its own.
func (t *Tether) Launcher(program string) (string, error) {
	path := filepath.Join(t.Dir, "run-"+filepath.Base(program))
	// A child forked meanwhile would hold the script open for writing, and running it would fail with ETXTBSY.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return path, os.WriteFile(path, fmt.Appendf(nil, launcher, quote(t.Dir), quote(program)), 0o700)
}

func quote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

func ownGroup(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }
